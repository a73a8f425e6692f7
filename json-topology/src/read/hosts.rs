//! TI's `srio_hosts`: a line for each node, with its cartridge number, node number and hostname.

use std::collections::BTreeMap;

use super::source::SourceFile;
use super::values::{Located, clipped};
use crate::{Error, Node};

/// Gives `nodes` the hostnames in the table. Those that it leaves out keep theirs.
pub(crate) fn read(origin: &str, bytes: &[u8], nodes: &mut [Node]) -> Result<(), Error> {
    let source = SourceFile::decode(origin, bytes)?;
    let numbers = numbered(nodes);
    let mut hostnames: BTreeMap<usize, Located<String>> = BTreeMap::new();
    let mut line_start = 0;
    for line in source.text.split_inclusive('\n') {
        let words = words(line, line_start);
        line_start += line.len();
        let Some(first) = words.first() else { continue };
        let Some((node, hostname)) = entry(&source, &words, &numbers) else { continue };
        if let Some(earlier) = hostnames.insert(node, hostname) {
            source.problem(first.at, || {
                let (name, line) = (&nodes[node].name, source.line(earlier.at));
                format!("{name} is repeated: line {line} has it too")
            });
        }
    }
    if hostnames.is_empty() && source.is_clean() {
        source.problem(0, || "the table lists no hosts".into());
    }

    let kept = nodes.iter().enumerate().filter(|(index, _)| !hostnames.contains_key(index));
    let mut owners: BTreeMap<_, _> = (nodes.iter().map(|node| &node.name).zip(0..))
        .chain(kept.map(|(index, node)| (&node.hostname, index)))
        .map(|(name, index)| (name.to_lowercase(), index))
        .collect();
    for (&node, hostname) in &hostnames {
        let owner = *owners.entry(hostname.value.to_lowercase()).or_insert(node);
        if owner != node {
            source.problem(hostname.at, || {
                format!("the hostname {} already means {}", hostname.value, nodes[owner].name)
            });
        }
    }
    if !source.is_clean() {
        return Err(source.into_error());
    }
    for (node, hostname) in hostnames {
        nodes[node].hostname = hostname.value;
    }
    Ok(())
}

/// The words of a line, up to any comment.
fn words(line: &str, line_start: usize) -> Vec<Located<&str>> {
    let separator = |c: char| c.is_whitespace() || matches!(c, ',' | ';' | '"');
    let content = line.split('#').next().unwrap_or(line);
    let content = content.split("//").next().unwrap_or(content);
    let at = |word: &str| line_start + (word.as_ptr().addr() - line.as_ptr().addr());
    let words = content.split(separator).filter(|word| !word.is_empty());
    words.map(|value| Located { value, at: at(value) }).collect()
}

fn entry(
    source: &SourceFile,
    words: &[Located<&str>],
    numbers: &BTreeMap<(u32, u32), usize>,
) -> Option<(usize, Located<String>)> {
    let [cartridge, node, hostname] = words else {
        source.problem(words.get(3).unwrap_or(&words[0]).at, || {
            let count = words.len();
            format!("expected 3 words (cartridge number, node number, hostname), not {count}")
        });
        return None;
    };
    let number = |word: &Located<&str>, prefix: [char; 2], what: &str| {
        let number = word.value.trim_start_matches(prefix).parse().ok();
        if number.is_none() {
            source.problem(word.at, || format!("{:?} is not a {what} number", clipped(word.value)));
        }
        number
    };
    let key = (number(cartridge, ['c', 'C'], "cartridge")?, number(node, ['n', 'N'], "node")?);
    let index = numbers.get(&key);
    if index.is_none() {
        let (c, n) = key;
        source.problem(cartridge.at, || format!("the topology has no node {n} in cartridge {c}"));
    }
    Some((*index?, source.valid_name(hostname.value, hostname.at, "the hostname")?))
}

/// Each node's index by its numbers. A name of the form `c5n2` gives both. Otherwise a cartridge
/// has the number that ends its name, or else its position, and a node its position within it.
fn numbered(nodes: &[Node]) -> BTreeMap<(u32, u32), usize> {
    let mut numbers = BTreeMap::new();
    let mut index = 0;
    for (members, position) in nodes.chunk_by(|a, b| a.cartridge == b.cartridge).zip(1..) {
        let name = &members[0].cartridge;
        let digits = &name[name.trim_end_matches(|c: char| c.is_ascii_digit()).len()..];
        let cartridge = digits.parse().unwrap_or(position);
        for (node, position) in members.iter().zip(1..) {
            let named = node.name.to_lowercase().strip_prefix('c').and_then(|rest| {
                let (cartridge, node) = rest.split_once('n')?;
                Some((cartridge.parse().ok()?, node.parse().ok()?))
            });
            numbers.entry(named.unwrap_or((cartridge, position))).or_insert(index);
            index += 1;
        }
    }
    numbers
}
