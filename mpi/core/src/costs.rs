//! The table of what moving data costs on a K2H. Modelled time is made of these figures.
//!
//! They are whole numbers, so that every rank and every host computes the same from them. Each has
//! its source in its comment. None has been measured with k2mpi on a K2H; `k2mpi bench --costs`
//! does that. The sources:
//!
//! - *SRIO guide*: TI, "SRIO Benchmarking Example Code User's Guide" 1.2. A C6678 at 1 GHz, with
//!   one 4x port at 5 Gbaud in loopback.
//! - *Kernel guide*: TI, Processor SDK "Linux Kernel Performance Guide", August 2018. The K2G, whose
//!   one A15 has slower DDR than the K2H's.
//! - *Hyperlink guides*: TI's SPRUGW8, and Feng, "HyperLink Programming and Performance
//!   consideration". Only the line code could be checked against their text.

use core::num::NonZeroU32;

use k2mpi_btl::network::Link;

macro_rules! costs {
    ($($(#[doc = $help:literal])+ $name:ident = $default:literal;)+) => {
        /// The costs. A time is in nanoseconds. A rate is in MB/s, which is bytes a microsecond, and
        /// is never 0.
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub struct Costs {
            $($(#[doc = $help])+ pub $name: u32,)+
        }

        impl Costs {
            /// The figures that hold unless the user has others.
            pub const DEFAULT: Self = Self { $($name: $default,)+ };

            /// Each cost's name, its meaning and source, and its value.
            pub fn entries(&mut self) -> impl Iterator<Item = (&'static str, &'static str, &mut u32)> {
                [$((stringify!($name), concat!($($help),+).trim_ascii(), &mut self.$name),)+].into_iter()
            }
        }
    };
}

costs! {
    /// A rank's work for each fragment that it sends, apart from the bytes. Assumed: the 440
    /// instructions of a short send, at one a cycle and 1.2 GHz.
    send_ns = 370;
    /// The same for each that it receives. Assumed likewise, from 386 instructions.
    receive_ns = 320;
    /// The bytes that k2mpi adds to each fragment, for matching and for the ring.
    header_bytes = 32;
    /// An A15's copying. Kernel guide: bcopy of 16 MB.
    copy_rate = 1244;
    /// An A15's checksum of what crosses hlink and srio, with no copy. Kernel guide: reading 16 MB.
    checksum_rate = 2442;
    /// An A15's reduction, in bytes of the result. Kernel guide: a third of STREAM's triad, which
    /// counts three arrays.
    reduce_rate = 755;
    /// From one rank's store to another's load, within a node. Assumed: five loads from the kernel
    /// guide's L2 cache.
    sm_latency_ns = 100;

    /// A rank's work to give an LSU a command. SRIO guide: the shortest interval between NWRITEs.
    srio_setup_ns = 408;
    /// The rest of an empty write's time over one link. Fitted to the SRIO guide's NWRITE table.
    srio_latency_ns = 253;
    /// The rate at which a write's first packet passes through the two chips. Fitted to the same.
    srio_first_packet_rate = 714;
    /// The framing of a packet of up to 256 bytes. SRIO guide.
    srio_framing_bytes = 16;
    /// The least time for a full packet, however fast the link. SRIO guide: the slope of the NWRITE
    /// table.
    srio_packet_ns = 152;
    /// What a node or switch adds to a packet that it forwards, once it has all of it. Assumed.
    srio_hop_ns = 150;

    /// A rank's work to start a write through a Hyperlink window. Assumed: as for an LSU.
    hyperlink_setup_ns = 408;
    /// The rest of an empty write's time. Hyperlink guides: the latency of an interrupt.
    hyperlink_latency_ns = 710;
    /// The framing of a packet of up to 64 bytes. Hyperlink guides.
    hyperlink_framing_bytes = 8;
    /// The least time for a full packet, however fast the link. No figure is known, so the line alone
    /// sets the rate.
    hyperlink_packet_ns = 0;

    /// An empty message's time over Ethernet, through both kernels. Assumed.
    tcp_latency_ns = 50000;
    /// What tcp carries to or from a node. Gigabit Ethernet, less the framing of 1,448-byte segments.
    tcp_rate = 117;
}

impl Default for Costs {
    fn default() -> Self {
        Self::DEFAULT
    }
}

/// The costs of one direction of a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LinkCosts {
    /// The sending rank's work to start a write.
    pub setup_ns: u32,
    /// The rest of an empty write's time, to a neighbour.
    pub latency_ns: u32,
    /// What each further link adds, besides one packet's time on it.
    pub hop_ns: u32,
    /// The most data in a packet.
    pub packet_bytes: u32,
    framing_bytes: u32,
    /// The bytes a millisecond that the line code leaves.
    line_rate: NonZeroU32,
    least_packet_ns: u32,
}

impl Costs {
    /// The rate of the one pass that copies a fragment of hlink or srio and computes its checksum.
    pub fn summed_copy_rate(&self) -> u32 {
        self.copy_rate.min(self.checksum_rate)
    }

    /// The shortest message for which RDMA is quicker than fragments, in whole KiB.
    ///
    /// It saves a pass over the bytes at each end. It costs four more short messages (RTS, CTS, fence
    /// and acknowledgement), and the set-up of a chunk and its two sentinels.
    pub fn direct_threshold(&self) -> u32 {
        let setup = u64::from(self.hyperlink_setup_ns.max(self.srio_setup_ns));
        let others =
            [self.send_ns, self.hyperlink_latency_ns.max(self.srio_latency_ns), self.receive_ns];
        let extra_ns = 4 * (setup + others.map(u64::from).iter().sum::<u64>()) + 3 * setup;
        let saved_ns = 2 * 1_024_000_u64.div_ceil(self.summed_copy_rate().max(1).into());
        u32::try_from(extra_ns.div_ceil(saved_ns).max(1) << 10).unwrap_or(u32::MAX)
    }

    /// An SRIO link. Its line code is 8b/10b.
    pub fn srio(&self, lanes: u8, megabaud: u16) -> LinkCosts {
        LinkCosts {
            setup_ns: self.srio_setup_ns,
            latency_ns: self.srio_latency_ns,
            hop_ns: self.srio_hop_ns,
            packet_bytes: 256,
            framing_bytes: self.srio_framing_bytes,
            line_rate: line_rate(lanes, megabaud, 10),
            least_packet_ns: self.srio_packet_ns,
        }
    }

    /// A link of a job's network, whose rate already allows for the line code.
    pub fn of_link(&self, link: &Link) -> LinkCosts {
        let line_rate = NonZeroU32::new(link.rate.saturating_mul(1000)).unwrap_or(NonZeroU32::MIN);
        LinkCosts {
            line_rate,
            ..if link.is_hyperlink { self.hyperlink(0) } else { self.srio(0, 0) }
        }
    }

    /// A Hyperlink. It has four lanes, and its line code amounts to 8b/9b. It does not forward: a
    /// further hop is a read from the node between, which is a round trip.
    pub fn hyperlink(&self, megabaud: u16) -> LinkCosts {
        LinkCosts {
            setup_ns: self.hyperlink_setup_ns,
            latency_ns: self.hyperlink_latency_ns,
            hop_ns: self.hyperlink_latency_ns.saturating_mul(2),
            packet_bytes: 64,
            framing_bytes: self.hyperlink_framing_bytes,
            line_rate: line_rate(4, megabaud, 9),
            least_packet_ns: self.hyperlink_packet_ns,
        }
    }
}

fn line_rate(lanes: u8, megabaud: u16, baud_per_byte: u32) -> NonZeroU32 {
    let rate = (u32::from(lanes) * u32::from(megabaud)).saturating_mul(1000) / baud_per_byte;
    NonZeroU32::new(rate).unwrap_or(NonZeroU32::MIN)
}

impl LinkCosts {
    /// For how many picoseconds a write of `bytes` occupies the link.
    pub fn wire_ps(&self, bytes: u32) -> u64 {
        let packet = |data: u32| {
            (u64::from(data) + u64::from(self.framing_bytes)) * 1_000_000_000
                / u64::from(self.line_rate.get())
        };
        let full = packet(self.packet_bytes).max(u64::from(self.least_packet_ns) * 1000);
        let rest = bytes % self.packet_bytes;
        u64::from(bytes / self.packet_bytes) * full + if rest > 0 { packet(rest) } else { 0 }
    }

    /// The data that it carries in long writes, in MB/s. It is at least 1.
    pub fn rate(&self) -> u32 {
        (u64::from(self.packet_bytes) * 1_000_000 / self.wire_ps(self.packet_bytes)).max(1) as u32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rdma_pays_sooner_where_copies_are_slow_and_later_where_links_are() {
        assert_eq!(Costs::DEFAULT.direct_threshold(), 6 << 10);
        assert_eq!(Costs { copy_rate: 100, ..Costs::DEFAULT }.direct_threshold(), 1 << 10);
        let distant = Costs { srio_latency_ns: 50_000, ..Costs::DEFAULT };
        assert_eq!(distant.direct_threshold(), 125 << 10);
    }

    #[test]
    fn a_rate_is_what_the_line_code_and_the_framing_leave() {
        let costs = Costs::DEFAULT;
        assert_eq!(costs.srio(1, 3125).rate(), 3125 * 256 / 272 / 10);
        assert_eq!(costs.hyperlink(6250).rate(), 4 * 6250 * 64 / 72 / 9);
        // Here the chip is slower than the line.
        assert_eq!(costs.srio(4, 5000).rate(), 256_000 / 152);
    }
}
