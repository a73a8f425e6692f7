//! Bring-up of one Hyperlink port.

use k2mpi_bus::{Bus, BusAddress, BusError, Delay, Trusted};
use k2mpi_hyperlink::{Error as LinkError, INTERRUPT_COMMAND, SEGMENTS, Segment, Segments};

use super::require;
use crate::plan::{ARENA_BYTES, HYPERLINK_WINDOWS, HyperlinkPort, SEGMENT_BYTES};
use crate::segments::BUFFER_SEGMENTS;
use crate::status::{PORT_PAGE_BYTES, port_page_offset};
use crate::{Board, Error, PortError, map};

/// The last segment maps the port's page of the status area, which identifies the node and port.
const PORT_PAGE_SEGMENT: usize = SEGMENTS - 1;

/// The address at which the neighbour's port page appears.
pub fn port_page_window(port: u8) -> BusAddress {
    BusAddress(HYPERLINK_WINDOWS[usize::from(port)]) + PORT_PAGE_SEGMENT as u32 * SEGMENT_BYTES
}

/// The segment before it maps the registers of both ports, for use when the node is a relay.
const REGISTER_SEGMENT: usize = SEGMENTS - 2;

/// Has the relay beyond `port` interrupt the node beyond its own `relay_port`. Both links must be up.
pub fn interrupt_through_relay(bus: &impl Bus, port: u8, relay_port: u8) -> Result<(), BusError> {
    let [first, wanted] = [0, relay_port].map(|it| map::HYPERLINK[usize::from(it)].registers.0);
    let (register, word) = INTERRUPT_COMMAND;
    let offset = REGISTER_SEGMENT as u32 * SEGMENT_BYTES + (wanted - first) + register;
    bus.write_window(BusAddress(HYPERLINK_WINDOWS[usize::from(port)]) + offset, &word.to_le_bytes())
}

/// One port's part of the plan, in the driver's terms.
pub struct Setup {
    pub port: u8,
    pub segments: Segments,
    megabaud: u16,
}

impl Setup {
    pub fn new(
        port: u8,
        plan: &HyperlinkPort,
        megabaud: u16,
        arena: BusAddress,
    ) -> Result<Self, Error> {
        require(plan.peer_port < 2, "a Hyperlink port above 1")?;
        let segment = |offset: u32, size: u32| {
            let inside = (offset <= ARENA_BYTES - size).then(|| Segment::new(arena + offset, size));
            let inside = inside.flatten();
            inside.ok_or(Error::Plan("a Hyperlink segment that is misaligned or outside the arena"))
        };
        let mut segments = [None; SEGMENTS];
        segments[PORT_PAGE_SEGMENT] = Some(segment(port_page_offset(port), PORT_PAGE_BYTES)?);
        segments[REGISTER_SEGMENT] = Segment::new(map::HYPERLINK[0].registers, 64 << 10);
        for planned in &plan.segments {
            let for_arena = &mut segments[..BUFFER_SEGMENTS.start.into()];
            let entry = for_arena.get_mut(usize::from(planned.index)).filter(|it| it.is_none());
            *entry.ok_or(Error::Plan("a Hyperlink segment that is repeated or above 15"))? =
                Some(segment(planned.offset, SEGMENT_BYTES)?);
        }
        Ok(Self { port, segments, megabaud })
    }

    /// Whether a port's `live` table is as planned. Its buffer segments may show anything.
    pub fn matches(&self, live: &Segments) -> bool {
        let mut entries = (0..).zip(live.iter().zip(&self.segments));
        entries.all(|(index, (live, planned))| BUFFER_SEGMENTS.contains(&index) || live == planned)
    }

    fn trusted_segments(&self) -> Trusted<&Segments> {
        // SAFETY: they lie in the arena, where a neighbour writes only what a lease's holder asks for.
        // In the registers it only raises an interrupt.
        unsafe { Trusted::new(&self.segments) }
    }
}

/// Checks that a port carries traffic.
pub fn check(bus: &impl Bus, port: u8) -> Result<(), PortError> {
    if !map::HYPERLINK[usize::from(port)].is_powered(bus) {
        return Err(PortError::Off);
    }
    Ok(map::hyperlink(bus, port).check()?)
}

/// Brings a port up. On the `first` attempt, the SerDes of a link that is down is always restarted,
/// since its set-up is unknown.
pub async fn run(
    bus: &impl Bus,
    board: &Board,
    setup: &Setup,
    first: bool,
) -> Result<(), PortError> {
    let peripheral = map::HYPERLINK[usize::from(setup.port)];
    let (link, serdes) = (map::hyperlink(bus, setup.port), peripheral.serdes(bus));
    let Some(table) = &board.hyperlink_serdes else { return attach(bus, board, setup).await };

    map::psc(bus).enable(peripheral.power, &mut Delay(bus))?;
    link.identify()?;
    if let Err(error) = link.check() {
        let settings = table.at(setup.megabaud)?;
        link.stop();
        let restart = first || error == LinkError::Unlocked;
        // Writes that a dead link still holds must not be delivered when it comes back.
        if restart || error == LinkError::LocalEcc || link.is_pending() {
            link.hold().await;
        }
        if restart {
            serdes.start_hyperlink(&settings, &mut Delay(bus)).await?;
        }
        serdes.join_hyperlink(settings.divider, board.link_timeout).await?;
    }
    open(bus, board, setup).await
}

/// Takes over a link that other software has started, without touching its SerDes.
async fn attach(bus: &impl Bus, board: &Board, setup: &Setup) -> Result<(), PortError> {
    let link = map::hyperlink(bus, setup.port);
    match check(bus, setup.port) {
        Ok(()) | Err(PortError::Hyperlink(LinkError::RemoteEcc)) => {}
        Err(PortError::Hyperlink(LinkError::LocalEcc)) => link.hold().await,
        Err(PortError::Off | PortError::Hyperlink(LinkError::Unlocked)) => {
            return Err(PortError::NoTable);
        }
        Err(_) if link.is_pending() => link.hold().await,
        Err(error) => return Err(error),
    }
    open(bus, board, setup).await
}

async fn open(bus: &impl Bus, board: &Board, setup: &Setup) -> Result<(), PortError> {
    let link = map::hyperlink(bus, setup.port);
    // The neighbour's ranks may not have seen this port go down, and go on using their segments.
    link.map_except(setup.trusted_segments(), BUFFER_SEGMENTS);
    Ok(link.train(board.link_settling, board.link_timeout).await?)
}
