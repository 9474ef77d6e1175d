//! Tells whether a file is this user's own, or somebody else could have written it.

use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::unistd::{Gid, Group, Uid, User};

const GROUP_WRITES: u32 = 0o020;
const ALL_WRITE: u32 = 0o002;
/// Marks a folder as shared by its group. A unit can join a group without being listed as a member.
const SET_GROUP_ID: u32 = 0o2000;

pub(super) fn is_own(file: &Path) -> bool {
    file.metadata().is_ok_and(|metadata| metadata.uid() == Uid::effective().as_raw())
}

/// For a file that nobody asked for by name: only this user and root may write it, and its folders up to `top`.
/// The error is the rest of a sentence about the file.
pub(crate) fn check_private(file: &Path, top: &Path) -> Result<(), String> {
    let mut paths = file.ancestors().take_while(|path| path.starts_with(top) && !path.as_os_str().is_empty());
    match paths.find(|path| !is_private(path).unwrap_or(false)) {
        Some(open) => Err(format!("is not used, since others can write {}; change that, remove it", open.display())),
        None => Ok(()),
    }
}

fn is_private(path: &Path) -> io::Result<bool> {
    let (link, target) = (fs::symlink_metadata(path)?, fs::metadata(path)?);
    let has_trusted_owner = |metadata: &Metadata| [0, Uid::effective().as_raw()].contains(&metadata.uid());
    let shared = target.mode() & ALL_WRITE != 0 || target.mode() & GROUP_WRITES != 0 && !has_personal_group(&target);
    Ok(has_trusted_owner(&link) && has_trusted_owner(&target) && !shared)
}

/// Many systems give each user a group of the same name, and let it write every new file.
fn has_personal_group(metadata: &Metadata) -> bool {
    let (user, group) = (User::from_uid(Uid::from_raw(metadata.uid())), Group::from_gid(Gid::from_raw(metadata.gid())));
    let (Ok(Some(user)), Ok(Some(group))) = (user, group) else { return false };
    metadata.mode() & SET_GROUP_ID == 0 && group.name == user.name && group.mem.iter().all(|name| *name == user.name)
}
