//! A rank with sends, receives and a window under way, whose peer sends it anything at all. Each
//! buffer is an allocation of its own, so the sanitiser sees any access beyond it.
#![no_main]

mod lone_rank;

use arbitrary::Arbitrary;
use k2mpi_core::osc::Window;
use k2mpi_core::{ANY_TAG, Buffer, Mode, Mpi, Request, Result};

#[derive(Arbitrary, Debug)]
enum Step {
    Arrive(Vec<u8>),
    /// An eager message with a valid header, so that the fuzzer reaches the RMA active messages.
    Deliver {
        context: u8,
        source: u8,
        tag: u8,
        payload: Vec<u8>,
    },
    Send {
        len: u16,
        is_synchronous: bool,
    },
    Receive {
        len: u16,
        tag: Option<u8>,
    },
    Cancel(u8),
}

/// The requests come first, so that they are dropped before their memory.
#[derive(Default)]
struct Program {
    requests: Vec<Request>,
    memory: Vec<Vec<u8>>,
}

impl Program {
    fn new_buffer(&mut self, len: u16) -> Buffer {
        let bytes = self.memory.push_mut(vec![0; len.into()]);
        // SAFETY: the memory is kept until the last poll is over.
        unsafe { Buffer::bytes(bytes.as_mut_ptr(), len.into()) }
    }

    fn run_step(&mut self, mpi: Mpi, step: Step) -> Result<()> {
        match step {
            Step::Arrive(fragment) => lone_rank::inject(fragment),
            Step::Deliver { context, source, tag, payload } => {
                let header = [1, context, source, tag].map(|word| u32::from(word).to_le_bytes());
                lone_rank::inject([header.as_flattened(), &payload].concat());
            }
            Step::Send { len, is_synchronous } => {
                let mode = if is_synchronous { Mode::Synchronous } else { Mode::Standard };
                let request = mpi.world().start_send(&self.new_buffer(len), 1, 0, mode)?;
                self.requests.push(request);
            }
            Step::Receive { len, tag } => {
                let tag = tag.map_or(ANY_TAG, i32::from);
                let request = mpi.world().start_receive(&self.new_buffer(len), 1, tag)?;
                self.requests.push(request);
            }
            Step::Cancel(index) => {
                self.requests.get(usize::from(index)).map_or(Ok(()), Request::cancel)?;
            }
        }
        mpi.poll()
    }
}

libfuzzer_sys::fuzz_target!(|steps: Vec<Step>| {
    let (mpi, mut exposed) = (lone_rank::start(), vec![0; 200]);
    // SAFETY: the window is dropped before its memory.
    let _window =
        unsafe { Window::create(&mpi.self_comm(), exposed.as_mut_ptr(), 200, 1) }.unwrap();
    let mut program = Program::default();
    let _ = steps.into_iter().try_for_each(|step| program.run_step(mpi, step));
});
