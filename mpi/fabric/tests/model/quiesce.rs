//! Engines that a dead rank has left with work to do.

use std::time::Duration;

use k2mpi_bus::{Bus, Trusted};
use k2mpi_edma::{Channel, Transfer};
use k2mpi_k2h::arena::LEASES;
use k2mpi_k2h::dsp_edma::{self, DspEdma};
use k2mpi_k2h::{Board, map, quiesce};
use k2mpi_model::{Behaviour, InjectedFault};
use k2mpi_srio::{Command, Destination, IdSize, Operation};

use crate::rig::Rig;
use crate::unconfirmed::rig_with;

/// Longer than any write is on its way.
const FLIGHT: Duration = Duration::from_millis(50);

#[test]
fn edma_has_ended_its_lists_once_it_is_quiet() {
    for seed in 0..8 {
        let rig = Rig::new("evm-pair", seed);
        let lease = rig.lease(0, 0..8);
        let start = lease.bus().arena().bus() + lease.memory.start;
        let list = [Transfer::contiguous(start, start + (1 << 20), u16::MAX); 3];
        // SAFETY: the channels and the memory are the lease's.
        let (edma, trusted) =
            unsafe { (map::edma(lease.bus(), lease.queue), || Trusted::new(&list[..])) };
        for channel in lease.edma_channels() {
            edma.claim(&channel);
            edma.start(&channel, trusted()).unwrap();
        }
        assert!(quiesce::edma(lease.bus(), 0, 0));
        let moved = || rig.cluster.report().nodes[0].edma_bytes;
        let before = moved();
        lease.bus().delay(FLIGHT);
        assert_eq!(moved(), before, "seed {seed}");
    }
}

#[test]
fn a_stopped_dsps_copies_are_cut_short() {
    for (seed, core) in (0..4).zip([0, 3, 4, 7]) {
        let rig = Rig::new("evm-pair", seed);
        let (lease, dsp) = (rig.lease(0, 0..8), DspEdma::of(core, &Board::default()));
        let (bus, start) = (lease.bus(), lease.bus().arena().bus() + lease.memory.start);
        let list = [Transfer::contiguous(start, start + (1 << 20), u16::MAX); dsp_edma::SETS as _];
        let sets = dsp.first_set..dsp.first_set + dsp_edma::SETS;
        let channel = Channel { number: dsp.first_channel, sets };
        let drae_high = dsp.queue.controller + (0x344 + 8 * u32::from(core));
        // SAFETY: no core is running, and the memory is the lease's.
        unsafe {
            let edma = map::edma(bus, dsp.queue);
            bus.write(drae_high, 0xFF << (channel.number - 32));
            edma.assign(channel.number);
            edma.claim(&channel);
            edma.start(&channel, Trusted::new(&list[..])).unwrap();
            bus.delay(Duration::from_micros(100));
            dsp_edma::stop(bus, core).unwrap();
        }
        let moved = || rig.cluster.report().nodes[0].edma_bytes;
        let before = moved();
        bus.delay(FLIGHT);
        assert!(moved() == before && (1..1 << 20).contains(&before), "seed {seed}: {before}");
    }
}

#[test]
fn an_lsu_that_is_quiet_sends_nothing_when_its_next_user_restarts_it() {
    // From one command to more than a pass through the slots, so that each is the last once.
    for (earlier, is_shared) in (0..10).flat_map(|it| [(it, false), (it, true)]) {
        let rig = rig_with("evm-pair", Behaviour::HaltingLsus, 1);
        let (near, far) = (rig.cluster.soc(0), rig.cluster.soc(1));
        let route = rig.plan.nodes()[0].srio.as_ref().unwrap().routes[0];
        let command = Command {
            operation: Operation::Write,
            to: Destination { id: route.id, size: IdSize::Narrow, port: route.port },
            remote: (far.arena().bus() + LEASES.start).0,
            local: near.arena().bus() + LEASES.start,
            bytes: 4,
        };
        let lsu = map::srio(&near).lsu(4);
        let send = || {
            // SAFETY: nothing is leased.
            lsu.submit(unsafe { Trusted::new(&command) }).unwrap();
            near.delay(FLIGHT);
        };
        near.arena().store(&near, LEASES.start, 7);
        (0..earlier).for_each(|_| send());
        // The first fails, and the second waits behind it.
        rig.cluster.inject(0, InjectedFault::LsuTimeout).unwrap();
        (0..2).for_each(|_| send());
        if !is_shared {
            // The rank died with the lock.
            _ = lsu.next_slot().unwrap();
        }

        assert!(quiesce::lsu(&near, 4, is_shared));
        near.delay(FLIGHT);
        far.arena().store(&far, LEASES.start, 0);
        lsu.restart();
        near.delay(FLIGHT);
        assert_eq!(far.arena().load(&far, LEASES.start), 0, "{earlier} commands");
        send();
        assert_eq!(far.arena().load(&far, LEASES.start), 7);
    }
}
