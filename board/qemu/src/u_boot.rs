//! A stand-in for a board's U-Boot: the commands that load and start a stand-alone program.
//!
//! It follows `cmd_bootm.c` of 2013.01, `bootm_os.c` of later versions, `cmd_mon.c`, and the
//! default environment in `ti_armv7_keystone2.h`.

use std::collections::HashMap;

use crc::{CRC_32_ISO_HDLC, Crc};
use k2mpi_model::Generation;

use crate::Error::Prompt;
use crate::cpu::Cpu;
use crate::monitor::Monitor;
use crate::{Error, Handover, Mode};

/// `SYS_BOOTM_LEN`: the most that `bootm` loads.
const BOOTM_BYTES: u32 = 8 << 20;

// The legacy image header, as big-endian words.
const HEADER_BYTES: u32 = 64;
const MAGIC: u32 = 0x2705_1956;
/// Its last word's low three bytes: for ARM, stand-alone, not compressed.
const ARM_STANDALONE: u32 = 0x02_01_00;

static CRC: Crc<u32> = Crc::<u32>::new(&CRC_32_ISO_HDLC);

/// The boot monitor's file, which the TFTP server is taken to have.
const MONITOR: &str = "skern-k2hk.bin";

/// A board at U-Boot's prompt, and what is about to be typed there.
#[derive(Clone, Debug)]
pub struct UBoot {
    /// Commands, joined by `;` or `&&`.
    pub line: String,
    /// The TFTP server's files, by name.
    pub files: HashMap<String, Vec<u8>>,
    /// The state of the core.
    pub handover: Handover,
    /// The state of the core after `mon_install`, and of those that the monitor powers on.
    pub with_monitor: Handover,
    generation: Generation,
    environment: HashMap<String, String>,
    monitor_address: Option<u32>,
}

impl UBoot {
    /// The U-Boot of a board of `generation`, with its default environment and no monitor yet.
    pub fn new(generation: Generation, line: String, files: HashMap<String, Vec<u8>>) -> Self {
        // It is not known which monitors return in Hyp mode, so one here does.
        let (addr_mon, mode) = match generation {
            Generation::M800 => ("0x0c5f0000", Mode::Supervisor),
            Generation::Sdk => ("0x87000000", Mode::Supervisor),
            Generation::Mainline => ("0x87000000", Mode::Hyp),
        };
        let environment = [
            ("addr_mon", addr_mon),
            ("name_mon", MONITOR),
            ("get_mon_net", "dhcp ${addr_mon} ${name_mon}"),
            ("run_mon", "mon_install ${addr_mon}"),
        ];
        Self {
            line,
            files,
            handover: Handover::FROM_ROM,
            with_monitor: Handover { mode, ..Handover::FROM_MONITOR },
            generation,
            environment: environment.map(|(name, value)| (name.into(), value.into())).into(),
            monitor_address: None,
        }
    }

    /// Runs the boot line. This returns only if no program takes the board over for good.
    pub(crate) fn run(mut self, cpu: &mut Cpu) -> Error {
        let result = self.run_line(&self.line.clone(), cpu);
        result.err().unwrap_or_else(|| Prompt("the boot line started nothing".into()))
    }

    fn run_line(&mut self, line: &str, cpu: &mut Cpu) -> Result<(), Error> {
        let mut result = Ok(());
        for list in line.split(';').filter(|list| !list.trim().is_empty()) {
            result = list.split("&&").try_for_each(|command| {
                let words: Vec<_> = command.split_whitespace().map(|it| self.expand(it)).collect();
                self.run_command(&words.iter().map(String::as_str).collect::<Vec<_>>(), cpu)
            });
            // After a command has merely failed, the line goes on at the next `;`.
            if !matches!(result, Ok(()) | Err(Prompt(_))) {
                break;
            }
        }
        result
    }

    fn expand(&self, word: &str) -> String {
        match word.strip_prefix('$') {
            Some(name) => self.variable(name.trim_matches(['{', '}'])).unwrap_or_default().into(),
            None => word.into(),
        }
    }

    fn variable(&self, name: &str) -> Option<&str> {
        self.environment.get(name).map(String::as_str)
    }

    fn run_command(&mut self, words: &[&str], cpu: &mut Cpu) -> Result<(), Error> {
        match *words {
            ["setenv", name, ref value @ ..] => {
                self.environment.insert(name.into(), value.join(" "));
            }
            ["run", ref names @ ..] => {
                for name in names {
                    // The script is removed while it runs, so that it cannot call itself for ever.
                    let script = self.environment.remove_entry(*name);
                    let (name, script) =
                        script.ok_or_else(|| Prompt(format!("{name} is not defined")))?;
                    let result = self.run_line(&script, cpu);
                    self.environment.entry(name).or_insert(script);
                    result?;
                }
            }
            ["tftp" | "tftpboot" | "dhcp", address, name] => {
                self.download(number(address)?, name, cpu)?;
                if self.variable("autostart") == Some("yes") {
                    self.bootm(number(address)?, cpu)?;
                }
            }
            ["mon_install", address] if self.monitor_address == Some(number(address)?) => {
                self.handover = self.with_monitor;
                cpu.monitor = Some(Monitor::new(self.generation, self.with_monitor));
            }
            ["mon_install", address] => {
                let cause = "mon_install has jumped to where no boot monitor was loaded".into();
                return Err(Error::Fault { pc: number(address)?, cause });
            }
            ["iminfo", address] => drop(image(number(address)?, cpu)?),
            ["cp.b", from, to, bytes] => {
                let bytes = cpu.memory.read(number(from)?, number(bytes)?)?;
                cpu.memory.write(number(to)?, &bytes)?;
            }
            ["bootm", address] => self.bootm(number(address)?, cpu)?,
            ["go", address] => match cpu.call(number(address)?, self.handover)? {
                0 => {}
                status => return Err(Prompt(format!("the program has returned {status}"))),
            },
            _ => return Err(Prompt(format!("`{}` is not modelled", words.join(" ")))),
        }
        Ok(())
    }

    fn download(&mut self, to: u32, name: &str, cpu: &mut Cpu) -> Result<(), Error> {
        if name == MONITOR {
            self.monitor_address = Some(to);
            return Ok(());
        }
        let file = self.files.get(name);
        let file = file.ok_or_else(|| Prompt(format!("the TFTP server has no {name}")))?;
        cpu.memory.write(to, file)?;
        self.environment.insert("filesize".into(), format!("{:x}", file.len()));
        Ok(())
    }

    fn bootm(&mut self, address: u32, cpu: &mut Cpu) -> Result<(), Error> {
        let (load, entry, data) = image(address, cpu)?;
        if data.len() > BOOTM_BYTES as usize {
            return Err(Prompt("the image is larger than SYS_BOOTM_LEN".into()));
        }
        cpu.memory.write(load, &data)?;
        let entry = match (self.generation, self.variable("autostart")) {
            (_, Some("no")) | (Generation::Mainline, None) => return Ok(()),
            // It converts the header's big-endian word twice.
            (Generation::M800, _) => entry.swap_bytes(),
            _ => entry,
        };
        cpu.call(entry, self.handover)?;
        Ok(())
    }
}

/// The load address, entry point and bytes of the stand-alone program at `address`, once both of its checksums hold.
fn image(address: u32, cpu: &Cpu) -> Result<(u32, u32, Vec<u8>), Error> {
    let refuse = |why: &str| Err(Prompt(format!("the image at {address:#010X} {why}")));
    let mut header = cpu.memory.read(address, HEADER_BYTES)?;
    let [magic, header_crc, _time, size, load, entry, data_crc, kind] =
        std::array::from_fn(|index| u32::from_be_bytes(header.as_chunks().0[index]));
    header[4..8].fill(0);
    if magic != MAGIC || header_crc != CRC.checksum(&header) {
        return refuse("has no valid header");
    }
    if kind & 0xFF_FFFF != ARM_STANDALONE {
        return refuse("is not a plain stand-alone program for ARM");
    }
    let data = cpu.memory.read(address + HEADER_BYTES, size)?;
    if data_crc != CRC.checksum(&data) {
        return refuse("has a bad checksum");
    }
    Ok((load, entry, data))
}

fn number(word: &str) -> Result<u32, Error> {
    u32::from_str_radix(word.trim_start_matches("0x"), 16)
        .map_err(|_| Prompt(format!("{word:?} is not a hexadecimal number")))
}
