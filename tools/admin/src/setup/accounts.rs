//! A node's users and groups. The files are edited directly, since only a recent `groupadd` can
//! work under another root, and TI's small images have none.

use anyhow::{Context, Result};
use nix::unistd::{self, Gid};

use super::root::Root;

const GROUPS: &str = "/etc/group";
const SHADOW: &str = "/etc/gshadow";

/// The index of the member list among the four fields of a line, in both files.
const MEMBERS: usize = 3;

pub struct Group {
    pub name: String,
    pub id: u32,
    pub members: Vec<String>,
}

/// The groups in the node's `/etc/group`.
pub fn groups(root: &Root) -> Vec<Group> {
    let read = |line: &str| {
        let [name, _, id, members] = line.split(':').collect::<Vec<_>>()[..] else { return None };
        let members = members.split(',').filter(|it| !it.is_empty()).map(str::to_owned).collect();
        Some(Group { name: name.to_owned(), id: id.parse().ok()?, members })
    };
    root.text(GROUPS).lines().filter_map(read).collect()
}

pub fn group(root: &Root, name: &str) -> Option<Group> {
    groups(root).into_iter().find(|group| group.name == name)
}

/// Whether the group comes from a directory service, such as LDAP or NIS.
pub fn is_remote_group(root: &Root, name: &str) -> bool {
    root.is_this_machine()
        && group(root, name).is_none()
        && unistd::Group::from_name(name).is_ok_and(|it| it.is_some())
}

pub fn has_user(root: &Root, name: &str) -> bool {
    root.text("/etc/passwd").lines().any(|line| line.split(':').next() == Some(name))
        || root.is_this_machine() && unistd::User::from_name(name).is_ok_and(|it| it.is_some())
}

/// Adds a system group, with the highest number that is free.
pub fn add_group(root: &Root, name: &str) -> Result<()> {
    let groups = groups(root);
    let is_remote = |id| unistd::Group::from_gid(Gid::from_raw(id)).is_ok_and(|it| it.is_some());
    let is_taken =
        |&id: &u32| groups.iter().any(|it| it.id == id) || root.is_this_machine() && is_remote(id);
    let id = (101..1000).rev().find(|id| !is_taken(id)).context("no number is free")?;
    edit_both(root, |file, lines| {
        if !lines.iter().any(|line| is_of(name, line)) {
            let line =
                if file == SHADOW { format!("{name}:!::") } else { format!("{name}:x:{id}:") };
            lines.push(line.into_bytes());
        }
    })
}

pub fn remove_group(root: &Root, name: &str) -> Result<()> {
    edit_both(root, |_, lines| lines.retain(|line| !is_of(name, line)))
}

pub fn set_membership(root: &Root, group: &str, user: &str, is_member: bool) -> Result<()> {
    edit_both(root, |_, lines| {
        let Some(line) = lines.iter_mut().find(|line| is_of(group, line)) else { return };
        let mut fields = Vec::from_iter(line.split(|&byte| byte == b':'));
        let Some(&listed) = fields.get(MEMBERS) else { return };
        let mut members = Vec::from_iter(listed.split(|&byte| byte == b','));
        members.retain(|&member| member != user.as_bytes() && !listed.is_empty());
        members.extend(is_member.then_some(user.as_bytes()));
        let members = members.join(&b',');
        fields[MEMBERS] = &members;
        *line = fields.join(&b':');
    })
}

/// Edits `/etc/gshadow`, if it exists, and then `/etc/group`. The latter comes last, because a
/// later run reads it to tell whether the change was made.
fn edit_both(root: &Root, change: impl Fn(&str, &mut Vec<Vec<u8>>)) -> Result<()> {
    for file in root.has(SHADOW).then_some(SHADOW).into_iter().chain([GROUPS]) {
        root.edit(file, |lines| change(file, lines)).context(file)?;
    }
    Ok(())
}

fn is_of(group: &str, line: &[u8]) -> bool {
    line.split(|&byte| byte == b':').next() == Some(group.as_bytes())
}
