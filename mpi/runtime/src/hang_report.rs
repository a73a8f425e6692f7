//! A rank's part of `mpirun`'s hang report: the MPI call that it is in, and its pending operations.

use k2mpi_core::Peer;
use k2mpi_core::pending::{Pending, Stage, Tag};

use crate::control::Request;

/// The most operations of one stage that are listed.
const LISTED: usize = 4;

/// Describes `call` and `pending`, which is sorted by stage, for a job of `ranks` ranks.
pub fn compose(call: Option<&str>, pending: &[Pending], ranks: u32) -> Request {
    let mut account = call.map_or("waits".into(), |it| format!("is in {it}"));
    for alike in pending.chunk_by(|a, b| a.stage == b.stage) {
        account.extend(alike.iter().take(LISTED).map(|it| format!("\n{}", describe(ranks, it))));
        if alike.len() > LISTED {
            account += &format!("\nand {} more of that kind", alike.len() - LISTED);
        }
    }
    let mut peers = pending.iter().filter(|it| it.stage != Stage::Unexpected).map(|it| it.peer);
    let only = peers.next().flatten().filter(|&first| peers.all(|peer| peer == Some(first)));
    Request::HangReport { account, awaited: only.map(|peer| peer.0) }
}

fn describe(ranks: u32, &Pending { stage, peer, tag, size }: &Pending) -> String {
    let peer = match peer {
        None => "any rank".into(),
        Some(Peer(rank)) if rank < ranks => format!("rank {rank}"),
        Some(_) => "a rank of another job".into(),
    };
    let tag = match tag {
        Tag::Given(tag) => format!("tag {tag}"),
        Tag::Any => "any tag".into(),
        Tag::Internal => "in a collective".into(),
    };
    match stage {
        Stage::Probing => format!("probes for a message from {peer}, {tag}"),
        Stage::Posted => format!("waits to receive from {peer}, {tag}"),
        Stage::Receiving => format!("waits for the rest of a message from {peer}, {tag}"),
        Stage::Sending => format!("waits to send {size} bytes to {peer}, {tag}"),
        Stage::Unexpected => {
            format!("has {size} bytes that no receive has taken, from {peer}, {tag}")
        }
    }
}
