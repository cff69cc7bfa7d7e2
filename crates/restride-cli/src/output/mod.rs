//! A mapped output file that appears whole or not at all.

mod interrupt;

use std::ffi::CString;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result};
use memmap2::MmapMut;
use tempfile::NamedTempFile;

use crate::regular_file;
use interrupt::remove_on_signal;

/// A temporary file beside the target. Dropping it without [`Output::commit`] deletes it.
pub struct Output {
    map: MmapMut,
    temporary: NamedTempFile,
    target: PathBuf,
}

impl Output {
    pub fn create(path: &Path, len: usize) -> Result<Output> {
        let old = replaceable(path)?;
        let target = follow_links(path)?;
        let folder = target.parent().context("it is not a regular file")?;
        // The umask narrows the mode of a new output, as it does for any file.
        let mode = if old.is_some() { 0o600 } else { 0o666 };
        let temporary = tempfile::Builder::new()
            .prefix(".restride-")
            .make_in(folder, |path| {
                remove_on_signal(path)?;
                let mut options = File::options();
                options.read(true).write(true).create_new(true).mode(mode);
                options.open(path)
            })
            .with_context(|| format!("cannot make a file in {}", folder.display()))?;
        let file = temporary.as_file();
        if let Some(old) = old {
            // Only root may give a file away, and only a member may give it to a group.
            let _ = fchown(file, None, Some(old.gid()));
            let _ = fchown(file, Some(old.uid()), None);
            file.set_permissions(old.permissions())?;
        }
        reserve(file, len).with_context(|| format!("cannot reserve {len} bytes"))?;
        // SAFETY: the file was just created under a random name, and only this map touches it.
        let map = unsafe { MmapMut::map_mut(file) }?;
        Ok(Output {
            map,
            temporary,
            target,
        })
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        &mut self.map
    }

    /// Flushes before renaming, so that not even a power cut leaves part of a file at the target.
    pub fn commit(self) -> Result<()> {
        self.map.flush()?;
        self.temporary
            .persist(self.target)
            .map_err(io::Error::from)?;
        Ok(())
    }
}

/// The file at `path`, if there is one. A rename would replace even what must not be written to.
fn replaceable(path: &Path) -> Result<Option<Metadata>> {
    let metadata = match fs::metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        metadata => metadata?,
    };
    regular_file::require(&metadata)?;
    let name = CString::new(path.as_os_str().as_bytes())?;
    // SAFETY: the name is a C string that outlives the call.
    match unsafe { libc::access(name.as_ptr(), libc::W_OK) } {
        0 => Ok(Some(metadata)),
        _ => Err(io::Error::last_os_error()).context("it is read-only"),
    }
}

/// Unlike `fs::canonicalize`, follows a link to a file that does not exist yet. A cycle of links
/// has already failed [`replaceable`].
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = path::absolute(path)?;
    while path.is_symlink() {
        let link = fs::read_link(&path)?;
        path.pop();
        path.push(link);
    }
    Ok(path)
}

/// Allocates the blocks now. In a sparse file, a full disk would be a SIGBUS during the copy.
fn reserve(file: &File, len: usize) -> Result<()> {
    // SAFETY: the descriptor is open for as long as `file` is borrowed, and no pointer is passed.
    match unsafe { libc::posix_fallocate(file.as_raw_fd(), 0, len.try_into()?) } {
        0 => Ok(()),
        code => Err(io::Error::from_raw_os_error(code).into()),
    }
}
