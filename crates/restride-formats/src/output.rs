//! New files, which appear whole or not at all.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};

use anyhow::{bail, ensure};
use restride::{Error, File, Order, Result, Strided};

use crate::array::{blamed, create_with};
use crate::checkpoint::header::{self, Entry};
use crate::checkpoint::{INDEX_SUFFIX, USUAL_NAME, index, index_of, name_of};
use crate::{Dtype, StoredArray, npy};

/// The most bytes in a name, on the usual file systems.
const LONGEST_NAME: usize = 255;

/// New files whose headers are written, and whose [arrays](Output::arrays) are yet to be copied to.
///
/// They appear at [`Output::commit`]. Dropping this before then deletes them, and leaves any old files
/// as they were.
#[derive(Debug)]
#[must_use = "nothing appears until it is committed"]
pub struct Output {
    arrays: Vec<StoredArray>,
    /// The file that a reader opens is the last.
    files: Vec<File>,
    /// Files of the checkpoint that this replaces, under names that it does not use.
    outdated: Vec<PathBuf>,
    /// A folder that was made for it, which goes again if it stays empty.
    folder: Option<PathBuf>,
}

impl Drop for Output {
    fn drop(&mut self) {
        // Views may keep the files open for much longer.
        let unfinished = self.files.iter().filter_map(File::temporary_path);
        unfinished.for_each(|file| drop(fs::remove_file(file)));
        (self.folder.iter()).for_each(|folder| drop(fs::remove_dir(folder)));
    }
}

impl Output {
    /// A `.npy` file of one dense array.
    ///
    /// # Errors
    /// Those of [`File::create`], and [`Error::Format`] if NumPy could not load such an array.
    pub fn npy(
        path: impl AsRef<Path>,
        dtype: Dtype,
        shape: &[usize],
        order: Order,
    ) -> Result<Output> {
        let header = dtype.descr().and_then(|descr| {
            let shape = shape.to_vec();
            npy::Header {
                descr,
                order,
                shape,
            }
            .encode()
        });
        (header.and_then(|header| Output::of_array(path.as_ref(), &header, dtype, shape, order)))
            .map_err(|error| blamed("write", path.as_ref(), error))
    }

    /// A file of one dense array, with no header.
    ///
    /// # Errors
    /// Those of [`File::create`].
    pub fn raw(
        path: impl AsRef<Path>,
        dtype: Dtype,
        shape: &[usize],
        order: Order,
    ) -> Result<Output> {
        Output::of_array(path.as_ref(), &[], dtype, shape, order)
            .map_err(|error| blamed("write", path.as_ref(), error))
    }

    fn empty() -> Output {
        Output {
            arrays: Vec::new(),
            files: Vec::new(),
            outdated: Vec::new(),
            folder: None,
        }
    }

    fn of_array(
        path: &Path,
        header: &[u8],
        dtype: Dtype,
        shape: &[usize],
        order: Order,
    ) -> anyhow::Result<Output> {
        let file = create_with(path, header, Strided::dense(dtype.size(), shape)?.bytes())?;
        let mut output = Output::empty();
        (output.arrays).push(StoredArray::at(&file, dtype, shape, order, header.len())?);
        output.files.push(file);
        Ok(output)
    }

    /// A safetensors checkpoint of arrays with these names, dtypes and shapes.
    ///
    /// `path` is the file, its index, or a folder, which stands for its `model.safetensors`. A folder
    /// that does not exist yet needs a `/` at its end.
    ///
    /// With `max_shard_bytes`, arrays fill one shard after another, and one that is larger gets its own.
    /// If that makes several, or `path` names an index, then `model.safetensors` becomes
    /// `model-00001-of-00002.safetensors` and so on, with `model.safetensors.index.json`. The files of
    /// an older checkpoint of that name are removed when this one is committed.
    ///
    /// # Errors
    /// Those of [`File::create`], and [`Error::Format`] if a name comes twice or safetensors lacks a
    /// dtype. Also if it might damage another checkpoint: if a shard, the index or a folder's file is
    /// a symbolic link, or another index names one of the shards.
    pub fn checkpoint<'a>(
        path: impl AsRef<Path>,
        arrays: impl IntoIterator<Item = (&'a str, Dtype, &'a [usize])>,
        metadata: &BTreeMap<String, String>,
        max_shard_bytes: Option<usize>,
    ) -> Result<Output> {
        let mut names = HashSet::new();
        let entry = |(name, dtype, shape): (&'a str, Dtype, _)| {
            ensure!(names.insert(name), "two tensors have the name {name:?}");
            let (name, layout) = (name.to_owned(), Strided::dense(dtype.size(), shape)?);
            Ok(Entry {
                name,
                dtype,
                layout,
            })
        };
        let entries: anyhow::Result<Vec<_>> = arrays.into_iter().map(entry).collect();
        (entries.and_then(|it| Output::of_entries(path.as_ref(), &it, metadata, max_shard_bytes)))
            .map_err(|error| blamed("write", path.as_ref(), error))
    }

    fn of_entries(
        path: &Path,
        entries: &[Entry],
        metadata: &BTreeMap<String, String>,
        max_shard_bytes: Option<usize>,
    ) -> anyhow::Result<Output> {
        let mut output = Output::empty();
        let is_folder = path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/");
        if is_folder && !path.exists() {
            fs::create_dir_all(path).map_err(|error| Error::writing(path, error))?;
            output.folder = Some(path.to_owned());
        }
        let (whole, wants_index) = match name_of(path).strip_suffix(INDEX_SUFFIX) {
            _ if is_folder => (path.join(USUAL_NAME), false),
            Some(whole) => (path.with_file_name(whole), true),
            None => (path.to_owned(), false),
        };
        let shards = in_shards(entries, max_shard_bytes.unwrap_or(usize::MAX));
        let of_others = shards_of_other_indexes(&whole);
        output.outdated = files_of(&whole);
        output.outdated.retain(|old| !of_others.contains(old));
        if shards.len() == 1 && !wants_index {
            if is_folder {
                refuse_link(&whole)?;
            }
            output.add_file(&whole, entries, metadata)?;
        } else {
            let Some(name) = whole.file_name().and_then(|name| name.to_str()) else {
                bail!("an index can only name shards in UTF-8");
            };
            let names = (1..=shards.len()).map(|it| index::shard_name(name, it, shards.len()));
            let (names, mut weight_map) = (Vec::from_iter(names), BTreeMap::new());
            for (shard, entries) in names.iter().zip(shards) {
                let path = whole.with_file_name(shard);
                refuse_link(&path)?;
                ensure!(
                    !(of_others.contains(&path) && path.exists()),
                    "another index in its folder names the shard {shard}; save under another name"
                );
                output.add_file(&path, entries, metadata)?;
                weight_map.extend(entries.iter().map(|it| (it.name.as_str(), shard.as_str())));
            }
            let text = index::encode(&weight_map, bytes_of(entries))?;
            refuse_link(&index_of(&whole))?;
            output.files.push(create_with(&index_of(&whole), &text, 0)?);
        }
        let used: HashSet<_> = output.files.iter().map(File::path).collect();
        output.outdated.retain(|old| !used.contains(old.as_path()));
        Ok(output)
    }

    fn add_file(
        &mut self,
        path: &Path,
        entries: &[Entry],
        metadata: &BTreeMap<String, String>,
    ) -> anyhow::Result<()> {
        let (header, starts) = header::encode(entries, metadata)?;
        let file = create_with(path, &header, bytes_of(entries))?;
        for (Entry { dtype, layout, .. }, start) in entries.iter().zip(starts) {
            let (shape, offset) = (layout.shape(), header.len() + start);
            (self.arrays).push(StoredArray::at(
                &file,
                dtype.clone(),
                shape,
                Order::C,
                offset,
            )?);
        }
        self.files.push(file);
        Ok(())
    }

    /// The arrays to fill, in the order that they were given. What is not written is zeros.
    pub fn arrays(&self) -> &[StoredArray] {
        &self.arrays
    }

    /// Its files, with any index last. [Flush](File::flush) each to make sure that the disk has them.
    pub fn files(&self) -> &[File] {
        &self.files
    }

    /// Waits for the copies to its arrays, and gives the files their names. An index comes last, so
    /// it never names a shard that is missing or belongs to an older checkpoint.
    ///
    /// # Errors
    /// Those of [`File::commit`]. All is then as it was before the output was made.
    pub fn commit(self) -> Result<()> {
        let Some((last, shards)) = self.files.split_last() else {
            return Ok(());
        };
        if !self.outdated.is_empty() || (!shards.is_empty() && last.path().exists()) {
            // A power cut must not lose both the old checkpoint and the new.
            self.files.iter().try_for_each(File::flush)?;
        }
        let mut undo = Undo::default();
        if shards.iter().any(|shard| shard.path().exists()) {
            self.files
                .iter()
                .rev()
                .try_for_each(|it| undo.set_aside(it.path()))?;
        }
        for shard in shards {
            shard.commit()?;
            undo.committed.extend(fs::canonicalize(shard.path()));
        }
        last.commit()?;
        undo.committed.clear();
        let replaced = Vec::from_iter(undo.aside.drain(..).map(|(_, aside)| aside));
        for old in self.outdated.iter().chain(&replaced) {
            // The new checkpoint is whole by now, whatever is left beside it.
            let _ = fs::remove_file(old);
        }
        Ok(())
    }
}

/// Takes back a commit of several files that did not get to its end.
#[derive(Default)]
struct Undo {
    committed: Vec<PathBuf>,
    /// The name of each old file, and the one that it has meanwhile.
    aside: Vec<(PathBuf, PathBuf)>,
}

impl Undo {
    fn set_aside(&mut self, path: &Path) -> Result<()> {
        let Some(old) = fs::canonicalize(path).ok().filter(|old| old.is_file()) else {
            return Ok(());
        };
        let mut name = format!(".restride-old-{}", name_of(&old));
        if name.len() > LONGEST_NAME {
            name = format!(".restride-old-{:x}", RandomState::new().hash_one(&name));
        }
        let aside = old.with_file_name(name);
        fs::rename(&old, &aside).map_err(|error| Error::writing(path, error))?;
        self.aside.push((old, aside));
        Ok(())
    }
}

impl Drop for Undo {
    fn drop(&mut self) {
        self.committed
            .iter()
            .for_each(|new| drop(fs::remove_file(new)));
        (self.aside.iter().rev()).for_each(|(old, aside)| drop(fs::rename(aside, old)));
    }
}

fn bytes_of(entries: &[Entry]) -> usize {
    (entries.iter().map(|it| it.layout.bytes())).fold(0, usize::saturating_add)
}

/// There is always at least one.
fn in_shards(entries: &[Entry], most: usize) -> Vec<&[Entry]> {
    let (mut shards, mut first, mut bytes) = (Vec::new(), 0, 0_usize);
    for (at, entry) in entries.iter().enumerate() {
        bytes = bytes.saturating_add(entry.layout.bytes());
        if bytes > most && at > first {
            shards.push(&entries[first..at]);
            (first, bytes) = (at, entry.layout.bytes());
        }
    }
    shards.push(&entries[first..]);
    shards
}

/// The files of the checkpoint that has the name `whole` now, in the order to remove them. An index
/// may name any file, so only shards that are named after it count as its own.
fn files_of(whole: &Path) -> Vec<PathBuf> {
    let (index, name) = (index_of(whole), name_of(whole));
    let listed = File::open(&index).ok().and_then(|it| index::read(&it).ok());
    let is_own = |shard: &String| {
        index::numbers_in(shard)
            .is_some_and(|(n, count)| *shard == index::shard_name(&name, n, count))
    };
    let mut files = Vec::from_iter(whole.is_file().then(|| whole.to_owned()));
    if let Some(shards) = listed {
        files.push(index);
        files.extend(
            shards
                .into_keys()
                .filter(is_own)
                .map(|it| whole.with_file_name(it)),
        );
    }
    files
}

/// The shards that other indexes in the folder of `whole` name, which must stay as they are.
fn shards_of_other_indexes(whole: &Path) -> HashSet<PathBuf> {
    let own = name_of(&index_of(whole)).to_string();
    let entries = fs::read_dir(whole.with_file_name("."))
        .into_iter()
        .flatten();
    let names = entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    let is_index = |name: &str| name.ends_with(INDEX_SUFFIX) || index::is_index(name);
    (names.filter(|name| is_index(name) && *name != own))
        .filter_map(|name| index::read(&File::open(whole.with_file_name(name)).ok()?).ok())
        .flat_map(|shards| shards.into_keys())
        .map(|shard| whole.with_file_name(shard))
        .collect()
}

/// A cache of models, such as Hugging Face's, links the files of several checkpoints to one copy.
fn refuse_link(path: &Path) -> anyhow::Result<()> {
    ensure!(
        !path.is_symlink(),
        "{} is a symbolic link to a file that other checkpoints may share; remove it, or save elsewhere",
        path.display()
    );
    Ok(())
}
