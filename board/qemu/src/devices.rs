//! The devices at the addresses that trap: the model's registers and windows, the UARTs, and the
//! user's own models.

use std::ops::Range;

use k2mpi_bus::{Bus, BusAddress, BusError};
use k2mpi_model::{Cluster, Soc};

use crate::access::{AccessError, AddressSpace};
use crate::uart::Uart;
use crate::{Attachments, Peripheral};

const UARTS: [Range<u32>; 2] = [0x0253_0C00..0x0253_0D00, 0x0253_1000..0x0253_1100];
const WINDOWS: [Range<u32>; 2] = [0x4000_0000..0x5000_0000, 0x2800_0000..0x3000_0000];

/// One node of the model, and its UARTs.
pub struct Devices {
    cluster: Cluster,
    node: usize,
    soc: Soc,
    uarts: [Uart; 2],
    peripherals: Vec<Peripheral>,
}

enum Target {
    Uart { index: usize, offset: u32 },
    Window(BusAddress),
    Register(BusAddress),
}

impl Devices {
    pub fn new(cluster: &Cluster, node: usize, attachments: Attachments) -> Self {
        let Attachments { uarts: [console, second], peripherals, .. } = attachments;
        let uarts = [Uart::as_console(console), Uart::in_reset(second)];
        Self {
            cluster: cluster.clone(),
            node,
            soc: cluster.soc(node).assuming_barriers(),
            uarts,
            peripherals,
        }
    }

    /// Checks for a fault after each access, so that it is reported with the guest's pc.
    fn checked<T>(&self, result: Result<T, BusError>) -> Result<T, AccessError> {
        match self.cluster.take_fault_among([self.node]) {
            Some(fault) => Err(AccessError::Fault(fault.cause)),
            None => result.or(Err(AccessError::BusError)),
        }
    }
}

impl AddressSpace for Devices {
    fn load(&mut self, address: u64, bytes: usize) -> Result<u32, AccessError> {
        if let Some(peripheral) = self.peripherals.iter_mut().find(|it| it.holds(address)) {
            return peripheral.load(address, bytes);
        }
        let result = match target(address, bytes)? {
            Target::Uart { index, offset } => return self.uarts[index].read(offset),
            Target::Register(register) => Ok(self.soc.read(register)),
            Target::Window(from) => {
                let mut word = [0; 4];
                self.soc.read_window(from, &mut word[..bytes]).map(|()| u32::from_le_bytes(word))
            }
        };
        self.checked(result)
    }

    fn store(&mut self, address: u64, bytes: usize, value: u32) -> Result<(), AccessError> {
        if let Some(peripheral) = self.peripherals.iter_mut().find(|it| it.holds(address)) {
            return peripheral.store(address, bytes, value);
        }
        let result = match target(address, bytes)? {
            Target::Uart { index, offset } => return self.uarts[index].write(offset, value),
            Target::Window(to) => self.soc.write_window(to, &value.to_le_bytes()[..bytes]),
            Target::Register(register) => {
                self.soc.write(register, value);
                Ok(())
            }
        };
        self.checked(result)
    }
}

fn target(address: u64, bytes: usize) -> Result<Target, AccessError> {
    let Ok(address) = u32::try_from(address) else {
        return Err(AccessError::Fault(format!("there is no memory at {address:#X}")));
    };
    let at = BusAddress(address);
    if WINDOWS.iter().any(|window| window.contains(&address)) {
        return Ok(Target::Window(at));
    }
    if bytes != 4 {
        return Err(AccessError::Fault(format!("a {bytes}-byte access to the register {at}")));
    }
    Ok(match UARTS.iter().position(|uart| uart.contains(&address)) {
        Some(index) => Target::Uart { index, offset: address - UARTS[index].start },
        None => Target::Register(at),
    })
}
