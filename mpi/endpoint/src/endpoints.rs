//! All that a rank has open: its endpoints, their rings, and the queue of its transfers.

use alloc::collections::VecDeque;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::ptr::NonNull;

use k2mpi_core::pml::RequestId;
use k2mpi_core::{Class, Mpi, Request, Result, Runtime, ensure, error};
use k2mpi_dsp::{Chip, DspContext, Extension, Memory, Services};
use k2mpi_k2h::endpoint::CHANNEL_BYTES;
use k2mpi_k2h::plan::NodeId;

use crate::DmaMemory;
use crate::link::Link;
use crate::ring::{Counts, Ring, RingShape};
use crate::transfer::{Action, CHUNK_BYTES, Transfer};

/// An endpoint that the rank has opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EndpointId(usize);

/// A ring that the rank has opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RingId(u64);

/// The state of a rank's endpoints. The DSP context owns it, so each function here takes the rank.
#[derive(Default)]
pub struct Endpoints {
    links: Vec<Link>,
    /// One whose endpoint could not be stopped stays here, so that its memory is never reused.
    rings: Vec<(RingId, EndpointId, Ring)>,
    rings_opened: u64,
    /// They run one at a time, oldest first.
    transfers: VecDeque<(EndpointId, Transfer)>,
    bounce: Option<DmaMemory>,
}

impl Endpoints {
    /// Finds the topology's endpoint of that name. On bare metal, also waits until it answers.
    pub fn open(mpi: Mpi, name: &str) -> Result<EndpointId> {
        let has_srio = k2mpi_dsp::is_installed(mpi);
        ensure!(has_srio, UnsupportedOperation, "this rank has no endpoints: it is on no K2H");
        DspContext::with_extension(mpi, |this: &mut Self, services| {
            if let Some(known) = this.links.iter().position(|link| link.name == name) {
                return Ok(EndpointId(known));
            }
            let srio = services.chip.srio()?;
            let Some(index) = srio.endpoints.iter().position(|it| it == name) else {
                let names = srio.endpoints.join(", ");
                let known = if names.is_empty() { "none" } else { &names };
                return Err(error!(Name, "no endpoint is called {name}; the topology has {known}"));
            };
            let node = NodeId(srio.first_endpoint.0 + index as u16);
            let routes = srio.plan.routes_to(node);
            let no_route = || error!(Other, "this rank's node has no SRIO route to {name}");
            let id = routes.first().ok_or_else(no_route)?.id;
            let scratch = services.allocate(CHANNEL_BYTES as usize, Memory::Ddr)?;
            let link = Link { name: name.into(), id, node, srio, scratch };
            if link.srio.awaits_boot {
                link.await_answer(services.chip, services.runtime());
            }
            this.links.push(link);
            Ok(EndpointId(this.links.len() - 1))
        })
    }

    /// Queues `action` behind the rank's earlier ones.
    ///
    /// # Safety
    /// Its bytes must stay valid until the request ends, and be left alone meanwhile.
    pub unsafe fn start(mpi: Mpi, endpoint: EndpointId, action: Action) -> Result<Request> {
        Self::request(mpi, |this, services| {
            this.link(endpoint)?;
            if this.bounce.is_none() {
                this.bounce = Some(services.allocate(CHUNK_BYTES, Memory::Ddr)?);
            }
            let transfer = Transfer::new(action, services)?;
            let request = transfer.request;
            this.transfers.push_back((endpoint, transfer));
            Ok(request)
        })
    }

    /// Allocates a ring, and has the endpoint begin to fill it.
    pub fn open_ring(mpi: Mpi, endpoint: EndpointId, shape: &RingShape) -> Result<RingId> {
        DspContext::with_extension(mpi, |this: &mut Self, services| {
            let (link, channel) = (this.link(endpoint)?, shape.channel);
            ensure!(
                !this.rings.iter().any(|it| it.1 == endpoint && it.2.stream.channel == channel),
                Arg,
                "this rank has a ring on channel {channel:#x} of {} already",
                link.name
            );
            let mut ring = Ring::open(link, shape, services)?;
            ring.poll(link, services);
            this.rings_opened += 1;
            this.rings.push((RingId(this.rings_opened), endpoint, ring));
            Ok(RingId(this.rings_opened))
        })
    }

    /// Starts a request for a ring's next block, and says which buffer that will be in.
    pub fn next(mpi: Mpi, ring: RingId) -> Result<(NonNull<u8>, Request)> {
        let mut buffer = NonNull::dangling();
        let request = Self::request(mpi, |this, services| {
            let request;
            (buffer, request) = this.ring(ring)?.1.request(services)?;
            Ok(request)
        })?;
        Ok((buffer, request))
    }

    /// The oldest block whose request has completed, and that this has not yet returned.
    pub(crate) fn take(mpi: Mpi, ring: RingId) -> Result<Option<(NonNull<u8>, usize)>> {
        Self::with_ring(mpi, ring, |_, Ring { slots, .. }, _| {
            Ok(slots.take().map(|(slot, bytes)| (slots.buffer(slot).cpu(), bytes as usize)))
        })
    }

    /// Lets the endpoint fill the buffer at `start` again, unless a kernel is using it.
    pub fn release(mpi: Mpi, ring: RingId, start: *const u8) -> Result<()> {
        Self::with_ring(mpi, ring, |link, ring, services| {
            ring.release(start, services)?;
            ring.poll(link, services);
            Ok(())
        })
    }

    /// How many of a ring's blocks have been received, and how many lost.
    pub fn counts(mpi: Mpi, ring: RingId) -> Result<Counts> {
        Self::with_ring(mpi, ring, |link, ring, services| Ok(ring.counts(link, services.chip)))
    }

    /// Stops the endpoint's stream, and frees the ring. If this fails, it may be tried again.
    pub fn close_ring(mpi: Mpi, id: RingId) -> Result<()> {
        DspContext::with_extension(mpi, |this: &mut Self, services| {
            let (link, ring) = this.ring(id)?;
            services.ensure_no_kernel_uses(ring.slots.buffers)?;
            ring.close(link, services)?;
            [ring.slots.buffers, ring.slots.records].into_iter().for_each(|it| services.free(it));
            this.rings.retain(|it| it.0 != id);
            Ok(())
        })
    }

    fn request(
        mpi: Mpi,
        start: impl FnOnce(&mut Self, &mut Services) -> Result<RequestId>,
    ) -> Result<Request> {
        mpi.request(|engine| {
            DspContext::with_extension_in(engine, |this: &mut Self, services| {
                start(this, services).inspect(|_| _ = this.poll(services))
            })
        })
    }

    fn with_ring<T>(
        mpi: Mpi,
        id: RingId,
        work: impl FnOnce(&Link, &mut Ring, &mut Services) -> Result<T>,
    ) -> Result<T> {
        DspContext::with_extension(mpi, |this: &mut Self, services| {
            let (link, ring) = this.ring(id)?;
            work(link, ring, services)
        })
    }

    fn link(&self, endpoint: EndpointId) -> Result<&Link> {
        self.links.get(endpoint.0).ok_or_else(|| error!(Arg, "the endpoint is not open"))
    }

    fn ring(&mut self, id: RingId) -> Result<(&Link, &mut Ring)> {
        let found = self.rings.iter_mut().find(|it| it.0 == id);
        let (_, endpoint, ring) = found.ok_or_else(|| error!(Arg, "the ring is not open"))?;
        Ok((&self.links[endpoint.0], ring))
    }
}

impl Extension for Endpoints {
    fn poll(&mut self, services: &mut Services) -> bool {
        let mut busy = false;
        for (_, endpoint, ring) in &mut self.rings {
            busy |= ring.has_work() && ring.poll(&self.links[endpoint.0], services);
        }
        if let (Some((endpoint, transfer)), Some(bounce)) =
            (self.transfers.front_mut(), self.bounce)
        {
            let completion = transfer.poll(&self.links[endpoint.0], bounce, services);
            busy |= !transfer.is_retrying();
            if let Some(completion) = completion {
                services.engine.end_device_work(transfer.request, completion);
                self.transfers.pop_front();
            }
        }
        busy
    }

    fn has_work(&self) -> bool {
        !self.transfers.is_empty() || self.rings.iter().any(|it| it.2.has_work())
    }

    fn cancel(&mut self, request: RequestId) {
        self.rings.iter_mut().for_each(|it| it.2.cancel(request));
    }

    fn stop(&mut self, chip: &mut dyn Chip, runtime: &dyn Runtime) {
        self.transfers.clear();
        for (_, endpoint, ring) in self.rings.drain(..) {
            // If the rank went on, its memory would be reused while the endpoint could write there.
            if let Err(error) = ring.stop(&self.links[endpoint.0], chip) {
                runtime.abort(Class::Other as i32, &error.to_string());
            }
        }
    }

    fn report(&self) -> Vec<String> {
        self.rings.iter().filter_map(|it| it.2.report(&self.links[it.1.0])).collect()
    }
}
