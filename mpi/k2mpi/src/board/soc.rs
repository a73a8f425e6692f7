//! This machine's bus.

use std::sync::Arc;
use std::time::Duration;

use k2mpi_bus::{Bus, BusAddress, BusError, DmaMemory};
use k2mpi_linux::hardware;

/// The K2H that this process runs on, or a virtual one that stands in for it.
#[derive(Clone)]
pub struct Soc {
    kind: Kind,
    _keepsake: Option<Arc<dyn Send + Sync>>,
}

#[derive(Clone)]
enum Kind {
    Real(hardware::Soc),
    /// It is mirrored like a board without coherence, which shows up missing cache maintenance.
    #[cfg(feature = "sim")]
    Virtual(k2mpi_model::Soc, Arc<hardware::Mirror>),
}

impl Soc {
    pub(super) fn real(soc: hardware::Soc) -> Self {
        Self { kind: Kind::Real(soc), _keepsake: None }
    }

    #[cfg(feature = "sim")]
    pub(super) fn standing_in(soc: k2mpi_model::Soc) -> std::io::Result<Self> {
        let mirror = hardware::Mirror::new(soc.arena())?.into();
        Ok(Self { kind: Kind::Virtual(soc, mirror), _keepsake: None })
    }

    /// The real SoC, if it is one.
    pub(crate) fn hardware(&self) -> Option<&hardware::Soc> {
        match &self.kind {
            Kind::Real(soc) => Some(soc),
            #[cfg(feature = "sim")]
            Kind::Virtual(..) => None,
        }
    }

    /// The same bus, which drops `keepsake` when its last user has finished with it.
    pub(super) fn keeping(self, keepsake: impl Send + Sync + 'static) -> Self {
        Self { _keepsake: Some(Arc::new(keepsake)), ..self }
    }
}

macro_rules! either {
    ($($method:ident($($argument:ident: $type:ty),*) -> $result:ty;)+) => {$(
        #[inline(always)]
        fn $method(&self, $($argument: $type),*) -> $result {
            match &self.kind {
                Kind::Real(soc) => soc.$method($($argument),*),
                #[cfg(feature = "sim")]
                Kind::Virtual(soc, _) => soc.$method($($argument),*),
            }
        }
    )+};
}

#[deny(clippy::missing_trait_methods)]
impl Bus for Soc {
    either! {
        read(register: BusAddress) -> u32;
        write(register: BusAddress, value: u32) -> ();
        write_run(first: BusAddress, values: &[u32]) -> ();
        write_window(to: BusAddress, bytes: &[u8]) -> Result<(), BusError>;
        read_window(from: BusAddress, bytes: &mut [u8]) -> Result<(), BusError>;
        barrier() -> ();
        now() -> Duration;
        delay(time: Duration) -> ();
    }

    #[inline]
    fn arena(&self) -> DmaMemory {
        match &self.kind {
            Kind::Real(soc) => soc.arena(),
            #[cfg(feature = "sim")]
            Kind::Virtual(_, mirror) => mirror.memory(),
        }
    }

    #[inline(always)]
    fn glance(&self, offset: u32) -> u32 {
        match &self.kind {
            Kind::Real(soc) => soc.glance(offset),
            #[cfg(feature = "sim")]
            Kind::Virtual(..) => self.arena().load(self, offset),
        }
    }

    fn is_coherent(&self) -> bool {
        matches!(&self.kind, Kind::Real(soc) if soc.is_coherent())
    }

    #[inline(always)]
    fn clean(&self, memory: DmaMemory) {
        match &self.kind {
            Kind::Real(soc) => soc.clean(memory),
            #[cfg(feature = "sim")]
            Kind::Virtual(soc, mirror) => {
                mirror.clean(memory);
                soc.clean(memory);
            }
        }
    }

    #[inline(always)]
    fn invalidate(&self, memory: DmaMemory) {
        match &self.kind {
            Kind::Real(soc) => soc.invalidate(memory),
            #[cfg(feature = "sim")]
            Kind::Virtual(soc, mirror) => {
                soc.invalidate(memory);
                mirror.invalidate(memory);
            }
        }
    }
}
