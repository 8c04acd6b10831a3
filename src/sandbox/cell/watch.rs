//! The limits that the kernel gives an ordinary user no way to set: a cell's memory and disk, all processes together.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use bytesize::ByteSize;
use rustix::process::Pid;

use super::space::Allowance;

/// In this time one process fills about 50 MB of either.
const TICK: Duration = Duration::from_millis(25);
/// What the kernel keeps for a file in memory, beside its content.
const INODE_BYTES: u64 = 1024;

/// Gives the limit that the cell of this first process has passed.
pub async fn until_a_limit(first: Pid, memory: ByteSize, allowance: &mut Allowance) -> String {
    let root = PathBuf::from(format!("/proc/{}/root", first.as_raw_nonzero()));
    loop {
        for _ in 0..2 {
            tokio::time::sleep(TICK).await;
            if let Some(limit) = allowance.check() {
                return limit;
            }
        }
        // Resident sizes are cheap, but count shared pages many times. The true sizes take a walk of the page tables.
        let over = |size: fn(&Path) -> Option<u64>| used(&root, size).map(|used| used > memory.0);
        match over(resident).and_then(|maybe| if maybe { over(proportional) } else { Ok(false) }) {
            Ok(false) => {}
            Ok(true) => return format!("its task used more than {memory} of memory (`sandbox.memory`)"),
            Err(error) => return format!("its task's memory cannot be measured: {error}"),
        }
    }
}

fn used(root: &Path, size: fn(&Path) -> Option<u64>) -> std::io::Result<u64> {
    let processes = root.join("proc").read_dir()?.flatten();
    let processes = processes.filter(|entry| entry.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit));
    let mut bytes = processes.filter_map(|process| size(&process.path())).sum();
    for folder in ["tmp", "dev/shm", "run"] {
        let stats = rustix::fs::statvfs(root.join(folder))?;
        bytes += (stats.f_blocks - stats.f_bfree) * stats.f_frsize + (stats.f_files - stats.f_ffree) * INODE_BYTES;
    }
    Ok(bytes)
}

fn resident(process: &Path) -> Option<u64> {
    kibibytes(&process.join("status"), &["RssAnon:", "RssShmem:", "VmSwap:"])
}

fn proportional(process: &Path) -> Option<u64> {
    kibibytes(&process.join("smaps_rollup"), &["Pss_Anon:", "Pss_Shmem:", "SwapPss:"]).or_else(|| resident(process))
}

/// The sum of these fields, in bytes. A process may give itself a name that is not text.
fn kibibytes(file: &Path, fields: &[&str]) -> Option<u64> {
    let value = |line: &str| {
        fields.iter().find_map(|field| line.strip_prefix(field))?.split_whitespace().next()?.parse::<u64>().ok()
    };
    Some(String::from_utf8_lossy(&fs::read(file).ok()?).lines().filter_map(value).sum::<u64>() << 10)
}
