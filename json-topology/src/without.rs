//! Taking dead parts out of a topology.

use crate::{Device, Error, Link, LinkKind, Topology};

const FORMS: &str = "a node, endpoint, switch or cartridge; srio,A,B or hyperlink,A,B for the links \
                     between two of them; or NAME:PORT for the SRIO link on one port";

impl Topology {
    /// The fabric less some of its parts. Nodes keep their IDs. Each part is one of:
    ///
    /// - `NAME`: a node, an endpoint, a switch or a whole cartridge;
    /// - `srio,A,B` or `hyperlink,A,B`: every such link between two devices;
    /// - `NAME:PORT`, `srio,NAME:PORT` or `hyperlink,NAME:PORT`: the link on one port.
    pub fn without(&self, parts: &[impl AsRef<str>]) -> Result<Self, Error> {
        let mut rest = self.clone();
        let mut dead_links = Vec::new();
        for part in parts {
            let fields: Vec<_> = part.as_ref().split(',').map(str::trim).collect();
            match (link_kind(fields[0]), &fields[..]) {
                (_, [end]) if end.contains(':') => {
                    dead_links.push(self.link_at(LinkKind::Srio, end)?);
                }
                (_, [name]) => rest.left_out.extend(self.devices_called(name)?),
                (Some(kind), [_, end]) if end.contains(':') => {
                    dead_links.push(self.link_at(kind, end)?);
                }
                (Some(kind), [_, a, b]) => dead_links.extend(self.links_between(kind, a, b)?),
                _ => {
                    let part = part.as_ref();
                    return Err(Error::Argument(format!(
                        "cannot leave out \"{part}\": give {FORMS}"
                    )));
                }
            }
        }
        let left_out = rest.left_out.clone();
        rest.retain_links(|link| {
            !dead_links.contains(link)
                && !link.ends.iter().any(|end| left_out.contains(&end.device))
        });
        Ok(rest)
    }

    fn device_called(&self, name: &str) -> Result<Device, Error> {
        match self.devices().find(|&device| self.name(device) == name) {
            Some(device) => Ok(device),
            None => self.find_node(name).map(Device::Node),
        }
    }

    /// The device of this name, or else the nodes of that cartridge.
    pub fn devices_called(&self, name: &str) -> Result<Vec<Device>, Error> {
        self.device_called(name).map(|device| vec![device]).or_else(|unknown| {
            let nodes = self.node_ids().filter(|&id| self.node(id).cartridge == name);
            let cartridge: Vec<_> = nodes.map(Device::Node).collect();
            if cartridge.is_empty() { Err(unknown) } else { Ok(cartridge) }
        })
    }

    fn link_at(&self, kind: LinkKind, end: &str) -> Result<Link, Error> {
        let (name, port) = end.split_once(':').unwrap_or((end, ""));
        let device = self.device_called(name)?;
        let on_port = |link: &&Link| {
            link.kind == kind
                && port.parse().is_ok_and(|port| link.ends.contains(&device.port(port)))
        };
        let link = self.links().iter().find(on_port).copied();
        link.ok_or_else(|| Error::Argument(format!("{name} has no {kind} link on port {port}")))
    }

    fn links_between(&self, kind: LinkKind, a: &str, b: &str) -> Result<Vec<Link>, Error> {
        let (first, second) = (self.device_called(a)?, self.device_called(b)?);
        let links =
            self.links().iter().filter(|link| link.kind == kind && link.joins(first, second));
        let links: Vec<_> = links.copied().collect();
        if links.is_empty() {
            return Err(Error::Argument(format!("no {kind} link joins {a} and {b}")));
        }
        Ok(links)
    }
}

fn link_kind(word: &str) -> Option<LinkKind> {
    match &*word.to_ascii_lowercase() {
        "srio" => Some(LinkKind::Srio),
        "hyperlink" | "hlink" => Some(LinkKind::Hyperlink),
        _ => None,
    }
}
