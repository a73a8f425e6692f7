//! Joins this process's standard streams to those of the first guest's `mpirun`. Each is a virtio
//! serial port, and a fourth carries the job's status.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use k2mpi_launch::PollSet;
use k2mpi_qemu::Attachments;
use nix::unistd::{getpgrp, tcgetpgrp};

const CHUNK: usize = 64 << 10;

/// How often a job in the background looks whether it has been given the terminal.
const BACKGROUND_PERIOD: Duration = Duration::from_millis(100);

/// In place of a count: the stream's reader has gone.
const BROKEN: u64 = u64::MAX;

/// What a shell would report of a program killed by SIGPIPE.
const BROKEN_PIPE: u8 = 141;

pub struct Streams {
    /// What `guest/init` writes to the fourth port: `started`, and then `STATUS BYTES BYTES`.
    reports: Receiver<String>,
    /// The bytes that have been copied to standard output and standard error.
    copied: [Arc<AtomicU64>; 2],
    /// When the guests were up.
    pub started: Option<Instant>,
    /// The job's status, and how many bytes it has written to the two.
    end: Option<(u8, [u64; 2])>,
}

impl Streams {
    /// Gives `guest` the ports. Standard input is left alone unless `reads_input`.
    pub fn attach(guest: &mut Attachments, reads_input: bool) -> Result<Self> {
        guest.add_options(["-device", "virtio-serial-device,max_ports=5"]);
        let mut port = |name: &str| -> io::Result<UnixStream> {
            guest.add_options(["-device", &format!("virtserialport,chardev={name},name={name}")]);
            guest.add_character_device(name)
        };
        let (input, status) = (port("stdin")?, port("status")?);
        if reads_input {
            thread::spawn(move || copy_input(input));
        }
        let copied = [
            copy_output(port("stdout")?, io::stdout()),
            copy_output(port("stderr")?, io::stderr()),
        ];
        let (sender, reports) = mpsc::channel();
        let mut lines = BufReader::new(status).lines().map_while(Result::ok);
        thread::spawn(move || lines.try_for_each(|line| sender.send(line)));
        Ok(Self { reports, copied, started: None, end: None })
    }

    /// The job's status, once it has ended and all its output has been copied.
    pub fn status(&mut self) -> Option<u8> {
        for report in self.reports.try_iter() {
            match Vec::from_iter(report.split(' ').map_while(|it| it.parse::<u64>().ok()))[..] {
                [status, output, errors] => self.end = Some((status as u8, [output, errors])),
                _ => self.started = Some(Instant::now()),
            }
        }
        if self.copied.iter().any(|copied| copied.load(Ordering::Acquire) == BROKEN) {
            return Some(BROKEN_PIPE);
        }
        let (status, sent) = self.end?;
        // A guest counts in 32 bits.
        let is_behind = |(copied, sent): (&Arc<AtomicU64>, u64)| {
            (copied.load(Ordering::Acquire).wrapping_sub(sent) as i32) < 0
        };
        (!self.copied.iter().zip(sent).any(is_behind)).then_some(status)
    }
}

fn copy_output(mut port: UnixStream, mut stream: impl Write + Send + 'static) -> Arc<AtomicU64> {
    let copied = Arc::new(AtomicU64::new(0));
    let count = copied.clone();
    thread::spawn(move || {
        let mut buffer = vec![0; CHUNK];
        while let Ok(length @ 1..) = port.read(&mut buffer) {
            if stream.write_all(&buffer[..length]).and_then(|()| stream.flush()).is_err() {
                count.store(BROKEN, Ordering::Release);
                return;
            }
            count.fetch_add(length as u64, Ordering::Release);
        }
    });
    copied
}

fn copy_input(mut port: UnixStream) -> io::Result<()> {
    let mut copy = || -> io::Result<()> {
        let mut input = File::from(io::stdin().as_fd().try_clone_to_owned()?);
        let mut buffer = vec![0; CHUNK];
        loop {
            let mut polls = PollSet::default();
            polls.readable(&input, ());
            let is_ready = !polls.wait(Instant::now() + BACKGROUND_PERIOD)?.is_empty();
            // A background job that read its terminal would be stopped by SIGTTIN.
            if tcgetpgrp(&input).is_ok_and(|group| group != getpgrp()) {
                thread::sleep(BACKGROUND_PERIOD);
            } else if is_ready {
                match input.read(&mut buffer)? {
                    0 => return Ok(()),
                    length => port.write_all(&buffer[..length])?,
                }
            }
        }
    };
    // An input that cannot be read counts as one that has ended.
    _ = copy();
    // If the socket were closed, QEMU would drop what the guest has yet to read.
    port.shutdown(Shutdown::Write)?;
    io::copy(&mut port, &mut io::sink()).map(drop)
}
