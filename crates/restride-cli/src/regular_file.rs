//! Refuses paths that can be neither mapped nor replaced by renaming.

use std::fs::Metadata;
use std::os::unix::fs::FileTypeExt;

use anyhow::{Result, bail};

pub fn require(metadata: &Metadata) -> Result<()> {
    let kind = match metadata.file_type() {
        kind if kind.is_file() => return Ok(()),
        kind if kind.is_dir() => "a folder",
        kind if kind.is_fifo() => "a pipe",
        kind if kind.is_socket() => "a socket",
        _ => "a device",
    };
    bail!("it is {kind}, not a regular file")
}
