//! A file system on a loop device of the benchmark's own, whose read-ahead it may change.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, bail, ensure};

use crate::stores::Folder;

/// Mounts the image `$1` on `$2`, prints the device's name, and undoes it all when its input ends,
/// which happens even if the benchmark is killed. Direct I/O keeps the image out of the page cache.
/// A device's read-ahead outlasts its use, so that is put back too.
const KEEPER: &str = r#"
    set -e
    mkfs.ext4 -q -b 4096 -E nodiscard,lazy_journal_init=1 "$1" >&2
    before=$(blockdev --getra "$(losetup --find)")
    device=$(losetup --find --show --direct-io=on "$1")
    trap 'set +e; umount -l "$2"; losetup -d "$device"; blockdev --setra "$before" "$device"' EXIT
    mount -o noinit_itable "$device" "$2"
    echo "$device"
    read -r _
"#;

/// The mounted device. Dropping it removes the device and its image.
pub struct LoopDevice {
    keeper: Child,
    device: String,
    mount: PathBuf,
    _folder: Folder,
}

impl LoopDevice {
    /// Makes a device of `bytes`, with its sparse image beneath `parent`.
    pub fn new(parent: &Path, bytes: u64) -> Result<Self> {
        let folder = Folder::new(parent)?;
        let [image, mount] = ["image", "mount"].map(|name| folder.path().join(name));
        File::create(&image)?.set_len(bytes)?;
        fs::create_dir(&mount)?;
        let mut keeper = Command::new("sh")
            .args(["-c", KEEPER, "sh"])
            .args([&image, &mount])
            // Out of the reach of Ctrl-C.
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        let mut line = String::new();
        BufReader::new(keeper.stdout.take().expect("it is piped")).read_line(&mut line)?;
        let mut made = LoopDevice { keeper, device: line.trim().into(), mount, _folder: folder };
        if made.device.is_empty() {
            let mut cause = String::new();
            made.keeper.stderr.take().expect("it is piped").read_to_string(&mut cause)?;
            bail!("a loop device needs Linux, root, losetup and mkfs.ext4: {}", cause.trim());
        }
        Ok(made)
    }

    /// Where its file system is mounted.
    pub fn path(&self) -> &Path {
        &self.mount
    }

    /// Sets the read-ahead of the files that are opened from now on.
    pub fn set_read_ahead(&self, kib: u32) -> Result<()> {
        let sectors = (2 * kib).to_string();
        let status = Command::new("blockdev").args(["--setra", &sectors, &self.device]).status();
        ensure!(status.context("blockdev")?.success(), "cannot set {}'s read-ahead", self.device);
        Ok(())
    }
}

impl Drop for LoopDevice {
    fn drop(&mut self) {
        // Waiting closes its input.
        let _ = self.keeper.wait();
    }
}
