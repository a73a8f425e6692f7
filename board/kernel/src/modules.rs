//! Loading modules.

use std::collections::BTreeMap;
use std::{fs, io};

use crate::tree::Node;
use crate::{Kernel, cmem};

pub type Parameters = BTreeMap<String, String>;

impl Kernel {
    /// Does what `modprobe NAME PARAMETERS` does. The module's devices appear with mode 0600.
    /// It does nothing if the module is loaded, whatever the parameters.
    ///
    /// # Errors
    /// `NotFound` if the module is not installed, and `InvalidInput` if it refuses its parameters.
    pub fn modprobe(&self, name: &str, parameters: &str) -> io::Result<()> {
        self.load(&Node::read(&self.path("proc/device-tree"))?, name, parameters)
    }

    pub(crate) fn load(&self, tree: &Node, name: &str, given: &str) -> io::Result<()> {
        let module = canonical(name);
        let folder = format!("sys/module/{module}/parameters");
        if self.path(&folder).exists() {
            return Ok(());
        }
        let spellings = [module.clone(), module.replace('_', "-")];
        if !spellings.iter().any(|it| self.path(&self.module_file(it)).exists()) {
            return Err(io::Error::new(io::ErrorKind::NotFound, format!("no module {name}")));
        }
        let parameters = self.parameters(&module, given);
        match &*module {
            "cmemk" => cmem::probe(self, tree, &parameters)?,
            "u_dma_buf" => self.probe_u_dma_buf(tree)?,
            "uio_module_drv" => self.probe_ti_uio(tree)?,
            "uio_pdrv_genirq" => self.probe_uio(tree, parameters.get("of_id"))?,
            _ => {}
        }
        fs::create_dir_all(self.path(&folder))?;
        for (name, value) in parameters.iter().filter(|(name, _)| !name.contains(['/', '.'])) {
            self.append(&format!("{folder}/{name}"), value)?;
        }
        self.append("proc/modules", &format!("{module} 16384 0 - Live 0xbf000000 (O)"))
    }

    /// A module's parameters from `modprobe.d`, the kernel's command line and `given`. The last
    /// value of each wins.
    fn parameters(&self, module: &str, given: &str) -> Parameters {
        let (files, command_line) =
            (self.configuration("etc/modprobe.d"), self.read("proc/cmdline"));
        let configured = files.iter().filter_map(|line| {
            let mut words = line.split_whitespace();
            (words.next()? == "options" && canonical(words.next()?) == module).then_some(words)
        });
        let booted = command_line.split_whitespace().filter_map(|word| {
            word.split_once('.').filter(|(name, _)| canonical(name) == module).map(|it| it.1)
        });
        let words = configured.flatten().chain(booted).chain(given.split_whitespace());
        let pairs = words.filter_map(|word| word.split_once('=').filter(|it| !it.0.is_empty()));
        pairs.map(|(name, value)| (name.into(), value.trim_matches('"').into())).collect()
    }
}

fn canonical(module: &str) -> String {
    module.replace('-', "_")
}
