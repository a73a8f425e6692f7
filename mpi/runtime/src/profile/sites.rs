//! The profile's totals by call site. A site is an address until the totals are sent.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use crate::control::{Routine, Site};
use crate::stack;

/// The addresses of a call and of its caller's call, or zeros. The second is the site if the first
/// is in the C++ bindings.
pub type Callers = [usize; 2];

/// Enough for the profiler's own frames and Fortran's entry point, if none is inlined, and then for
/// [`Callers`].
const UNWOUND: usize = 14;

/// The callers of the MPI function that this thread is in.
pub fn callers() -> Callers {
    let mut room = [0; UNWOUND];
    let callers = stack::callers(&mut room);
    [0, 1].map(|depth| callers.get(depth).copied().unwrap_or(0))
}

#[derive(Clone, Default)]
pub struct Sites(BTreeMap<(Callers, &'static str), Routine>);

impl Sites {
    /// The totals of the function `name` at one site.
    pub fn totals(&mut self, name: &'static str, callers: Callers) -> &mut Routine {
        self.0
            .entry((callers, name))
            .or_insert_with(|| Routine { name: name.into(), ..Routine::default() })
    }

    /// Looks up the function and line of each site.
    pub fn resolve(self) -> Vec<Site> {
        let mut names = BTreeMap::from([(0, "unknown".to_owned())]);
        for depth in [0, 1] {
            let unnamed = self.0.keys().filter(|(callers, _)| !names.contains_key(&callers[0]));
            let addresses: BTreeSet<_> = unnamed.map(|(callers, _)| callers[depth]).collect();
            let _ = stack::resolve(&Vec::from_iter(addresses), &mut |frame| {
                if !frame.is_binding() {
                    names.entry(frame.address).or_insert_with(|| frame.to_string());
                }
                ControlFlow::Continue(())
            });
        }
        let site = |((callers, _), routine): ((Callers, _), _)| {
            let caller = callers.iter().find_map(|it| names.get(it)).unwrap_or(&names[&0]);
            Site { caller: caller.clone(), routine }
        };
        self.0.into_iter().map(site).collect()
    }
}
