//! The kinds of change that setup makes, and how each is assessed, applied and undone.

use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{PermissionsExt, symlink};

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

use super::accounts;
use super::record::{self, Entry, Record};
use super::root::Root;

/// The suffix for the backup of a replaced file. udev, modprobe and init ignore files with this
/// suffix.
const BACKUP: &str = ".before-k2mpi";

/// The link that our udev rule makes for remoteproc, and its target.
const FIRMWARE_LINK: (&str, &str) = ("/lib/firmware/k2mpi", "/run/k2mpi");

pub enum Change {
    File { path: String, contents: Contents },
    Line { path: String, line: String },
    Group(String),
    Member { group: String, user: String },
}

pub enum Contents {
    Text(String),
    Script(String),
    Link(String),
}

/// Whether a change, or its undoing, has to be made.
pub enum Assessment {
    /// The node is already as it should be.
    Unneeded,
    /// Holds a description of the action.
    Needed(String),
    /// It is needed, but would lose somebody's edit. Holds the explanation.
    Blocked(String),
}

impl Change {
    pub fn assess(&self, root: &Root, record: &Record) -> Result<Assessment> {
        let unless =
            |is_done, what| if is_done { Assessment::Unneeded } else { Assessment::Needed(what) };
        Ok(match self {
            Self::File { path, contents } => match (digest_at(root, path)?, record.digests(path)) {
                (None, _) => Assessment::Needed(match contents {
                    Contents::Link(target) => format!("link {path} to {target}"),
                    _ => format!("write {path}"),
                }),
                (Some(found), _) if found == contents.digest() => Assessment::Unneeded,
                (Some(found), Some(ours)) if ours.contains(&found) => {
                    Assessment::Needed(format!("update {path}"))
                }
                // The user has edited the same text that setup would write now: keep the edit.
                (Some(_), Some([.., last])) if *last == contents.digest() => Assessment::Unneeded,
                (Some(_), None) if !root.has(&backup(path)) => {
                    Assessment::Needed(format!("replace {path}, and keep it as {}", backup(path)))
                }
                (Some(_), _) => Assessment::Blocked(format!(
                    "{path} has been edited, and stays as it is. To have setup's own, move it away \
                     and apply again."
                )),
            },
            Self::Line { path, line } => {
                unless(has_line(root, path, line), format!("add `{line}` to {path}"))
            }
            Self::Group(name) => {
                unless(accounts::group(root, name).is_some(), format!("add the group {name}"))
            }
            Self::Member { group, user } => {
                unless(is_member(root, group, user), format!("add {user} to the group {group}"))
            }
        })
    }

    /// Makes a change that is [needed](Assessment::Needed).
    pub fn apply(&self, root: &Root, record: &mut Record) -> Result<()> {
        make_folder(root, record, record::FOLDER)?;
        if let Self::File { path, .. } = self {
            make_folder(root, record, parent(path))?;
            if root.has(path) && record.digests(path).is_none() {
                fs::rename(root.entry(path)?, root.entry(&backup(path))?)?;
            }
        }
        record.add(self.entry());
        record.save(root)?;
        match self {
            Self::File { path, contents } => contents.put(root, path),
            Self::Line { path, line } => root.edit(path, |lines| lines.push(line.clone().into())),
            Self::Group(name) => accounts::add_group(root, name),
            Self::Member { group, user } => accounts::set_membership(root, group, user, true),
        }
    }

    fn entry(&self) -> Entry {
        match self {
            Self::File { path, contents } => {
                Entry::File { path: path.clone(), sha256: vec![contents.digest()] }
            }
            Self::Line { path, line } => Entry::Line { path: path.clone(), line: line.clone() },
            Self::Group(name) => Entry::Group(name.clone()),
            Self::Member { group, user } => {
                Entry::Member { group: group.clone(), user: user.clone() }
            }
        }
    }
}

impl Contents {
    fn digest(&self) -> String {
        let (Self::Text(text) | Self::Script(text) | Self::Link(text)) = self;
        hex::encode(Sha256::digest(text))
    }

    fn put(&self, root: &Root, path: &str) -> Result<()> {
        match self {
            Self::Text(text) => root.write(path, text.as_bytes(), 0o644),
            Self::Script(text) => root.write(path, text.as_bytes(), 0o755),
            Self::Link(target) => {
                remove(root, path)?;
                Ok(symlink(target, root.entry(path)?)?)
            }
        }
    }
}

/// Undoes every change in `record`, last first, and reports each one.
pub fn undo(root: &Root, record: &Record, mut report_change: impl FnMut(Assessment)) -> Result<()> {
    for entry in record.changes.iter().rev() {
        report_change(undo_one(root, entry)?);
    }
    let (link, target) = FIRMWARE_LINK;
    if fs::read_link(root.join(link)).is_ok_and(|found| found.as_os_str() == target) {
        remove(root, link).with_context(|| format!("cannot remove {link}"))?;
        report_change(Assessment::Needed(format!("remove {link}")));
    }
    // Remove the record only now, so that an interrupted run can be repeated. The directories go
    // last, because one of them holds the record.
    remove(root, record::FILE)?;
    for entry in record.changes.iter().rev() {
        if let Entry::Folder(path) = entry
            && fs::read_dir(root.join(path)).is_ok_and(|mut files| files.next().is_none())
        {
            fs::remove_dir(root.entry(path)?).with_context(|| format!("cannot remove {path}"))?;
        }
    }
    Ok(())
}

fn undo_one(root: &Root, entry: &Entry) -> Result<Assessment> {
    let done = |result: Result<()>, what: String| {
        result.with_context(|| format!("cannot {what}")).map(|()| Assessment::Needed(what))
    };
    match entry {
        Entry::File { path, sha256 } => {
            let (found, backup) = (digest_at(root, path)?, backup(path));
            let restore = || Ok(fs::rename(root.entry(&backup)?, root.entry(path)?)?);
            match (found.map(|digest| sha256.contains(&digest)), root.has(&backup)) {
                (None, false) => Ok(Assessment::Unneeded),
                (Some(true), false) => done(remove(root, path), format!("remove {path}")),
                (None | Some(true), true) => done(restore(), format!("restore {path}")),
                (Some(false), false) => {
                    Ok(Assessment::Blocked(format!("{path} has been edited, and stays.")))
                }
                (Some(false), true) => Ok(Assessment::Blocked(format!(
                    "{path} has been edited, and stays. What it replaced is in {backup}."
                ))),
            }
        }
        Entry::Line { path, line } if has_line(root, path, line) => {
            let removed = root.edit(path, |lines| lines.retain(|it| it != line.as_bytes()));
            done(removed, format!("remove `{line}` from {path}"))
        }
        Entry::Member { group, user } if is_member(root, group, user) => {
            let removed = accounts::set_membership(root, group, user, false);
            done(removed, format!("remove {user} from the group {group}"))
        }
        Entry::Group(name) => match accounts::group(root, name).map(|group| group.members) {
            Some(others) if !others.is_empty() => Ok(Assessment::Blocked(format!(
                "The group {name} stays, since it has been given other members: {}.",
                others.join(", ")
            ))),
            _ => done(accounts::remove_group(root, name), format!("remove the group {name}")),
        },
        Entry::Folder(_) | Entry::Line { .. } | Entry::Member { .. } => Ok(Assessment::Unneeded),
    }
}

fn make_folder(root: &Root, record: &mut Record, path: &str) -> Result<()> {
    if !root.has(path) {
        make_folder(root, record, parent(path))?;
        let folder = root.entry(path)?;
        fs::create_dir(&folder)?;
        fs::set_permissions(folder, Permissions::from_mode(0o755))?;
        record.add(Entry::Folder(path.to_owned()));
    }
    Ok(())
}

/// The digest of the file at `path`, or of a link's target. `None` if there is neither.
fn digest_at(root: &Root, path: &str) -> Result<Option<String>> {
    let file = root.join(path);
    let Ok(metadata) = file.symlink_metadata() else { return Ok(None) };
    ensure!(metadata.is_file() || metadata.is_symlink(), "{path} is not a file");
    let target = fs::read_link(&file).map(|target| target.into_os_string().into_vec());
    let bytes = target.or_else(|_| fs::read(&file)).context(format!("cannot read {path}"))?;
    Ok(Some(hex::encode(Sha256::digest(bytes))))
}

fn remove(root: &Root, path: &str) -> Result<()> {
    if root.has(path) {
        fs::remove_file(root.entry(path)?)?;
    }
    Ok(())
}

fn has_line(root: &Root, path: &str, line: &str) -> bool {
    root.text(path).split('\n').any(|it| it == line)
}

fn is_member(root: &Root, group: &str, user: &str) -> bool {
    accounts::group(root, group).is_some_and(|group| group.members.iter().any(|it| it == user))
}

fn backup(path: &str) -> String {
    format!("{path}{BACKUP}")
}

fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(folder, _)| folder)
}
