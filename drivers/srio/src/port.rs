use core::time::Duration;

use k2mpi_bus::{Block, Bus, wait_for, wait_until_steady};

use crate::registers::*;
use crate::{Error, IdSize, Srio};

/// Time for the far end's hardware to answer a control symbol.
const LINK_RESPONSE: Duration = Duration::from_millis(100);

/// One port.
pub struct Port<'a, B> {
    block: Block<'a, B>,
    index: u8,
}

impl<'a, B: Bus> Srio<'a, B> {
    /// Port `index`, which the lane mode must have.
    pub fn port(&self, index: u8) -> Port<'a, B> {
        Port { block: self.0, index }
    }
}

impl<B: Bus> Port<'_, B> {
    /// Lets the port train, and admits packets for any ID to the forwarding table. Maintenance
    /// packets for `id` and for [`IdSize::anyone`] are answered here.
    ///
    /// It also masks the port's interrupt. A kernel driver would restart a stopped port within
    /// microseconds and erase the only evidence of a loss, which must last until the senders know.
    pub fn enable(&self, size: IdSize, id: u16) {
        let Self { block, index } = *self;
        block.ensure(plm_sp_all_int_en(index), 0);
        block.ensure(sp_rate_en(index), 0);
        for (entry, id) in [(1, id), (2, size.anyone())] {
            block.ensure(
                brr_pattern_match(index, entry),
                Pattern::ZERO.with_id(id).with_mask(size.anyone()),
            );
            block.ensure(brr_ctl(index, entry), BRR_LOCAL);
        }
        block.modify(tlm_sp_control(index), |admit| {
            admit.with_foreign_ids(true).with_all_maintenance(false)
        });
        block.modify(sp_ctl(index), |port| {
            port.with_disable(false).with_input(true).with_output(true)
        });
    }

    /// Whether its errors interrupt a kernel driver, which then recovers it unseen.
    pub fn interrupts(&self) -> bool {
        self.block.read(plm_sp_all_int_en(self.index)) & 1 != 0
    }

    /// Leaves its recovery to the kernel driver again, if one had asked for its events.
    pub fn unmask_interrupt(&self) {
        if self.block.read(plm_sp_int_enable(self.index)) != 0 {
            self.block.ensure(plm_sp_all_int_en(self.index), 1);
        }
    }

    /// Whether packets for other devices that come in here are forwarded.
    pub fn forwards(&self) -> bool {
        self.block.read(tlm_sp_control(self.index)).foreign_ids()
            && !self.block.read(PER_SET_CNTL).consume_all()
    }

    /// Checks that the port carries packets. `PORT_OK` alone does not show that.
    pub fn check(&self) -> Result<(), Error> {
        match self.block.read(err_stat(self.index)) {
            status if !status.ok() => Err(Error::NoLink),
            status if status.error() || status.input_stopped() || status.output_stopped() => {
                Err(Error::Stopped(status.raw_value()))
            }
            _ => Ok(()),
        }
    }

    /// Waits until the link has been up for `steady`, and restarts it if errors have stopped it.
    /// After a failure it may be called again.
    pub async fn train(&self, steady: Duration, limit: Duration) -> Result<(), Error> {
        let was_good = self.check().is_ok();
        let up = || self.check() != Err(Error::NoLink);
        wait_until_steady(self.block.bus(), "the link to come up", limit, steady, up).await?;
        // If the far end has been reset, the first packet would stop a port that looks good.
        if !was_good || self.check().is_err() {
            // The output restarts only on an answer that it agrees with.
            if self.resynchronise().await? {
                self.resynchronise().await?;
            }
            self.block.write(err_stat(self.index), PortStatus::new_with_raw_value(PORT_HISTORY));
        }
        self.check()
    }

    /// Whether the far end answers a request of the link's own protocol, which no table routes.
    pub async fn is_answered(&self) -> bool {
        self.input_status().await.is_ok()
    }

    async fn input_status(&self) -> Result<LinkResponse, Error> {
        let Self { block, index } = *self;
        // Reading discards an earlier answer.
        block.read(lm_resp(index));
        block.write(lm_req(index), INPUT_STATUS);
        let answer = || Some(block.read(lm_resp(index))).filter(LinkResponse::valid);
        Ok(wait_for(block.bus(), "the far port's status", LINK_RESPONSE, answer).await?)
    }

    /// Asks the far end which packet it expects, and goes on from that one; says whether that was
    /// a change. Packets that it has not acknowledged are then lost. The other direction is the
    /// far end's to recover, and it is prompted to.
    async fn resynchronise(&self) -> Result<bool, Error> {
        let Self { block, index } = *self;
        if block.read(err_stat(index)).input_stopped() {
            block.write(plm_sp_long_cs_tx1(index), NOT_ACCEPTED_AND_INPUT_STATUS);
        }
        let next = block.read(ackid_stat(index)).outbound();
        let answer = self.input_status().await?;

        // If forwarded packets have left meanwhile, the answer is out of date and all is well.
        let (ids, expected) = (block.read(ackid_stat(index)), answer.expected_ack_id());
        let is_out_of_step = ids.outbound() == next && next != expected;
        if is_out_of_step {
            block.write(
                ackid_stat(index),
                ids.with_drop_outstanding(true).with_outstanding(expected).with_outbound(expected),
            );
        }
        Ok(is_out_of_step)
    }
}
