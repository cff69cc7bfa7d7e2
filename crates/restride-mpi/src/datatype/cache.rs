//! Finds a datatype by its handle, or else by how it was made.
//!
//! Many programs make and free the same type in every step. Getting the same [`Layout`] each time
//! lets the library reuse its plans, and the tables that it has put on the GPU.
//!
//! No lock is held while MPI is called, since MPI calls [`forget`] under locks of its own.
//!
//! [`Layout`]: restride::Layout

use std::collections::{BTreeMap, HashMap};
use std::hash::{Hash, Hasher};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;

use super::{Datatype, free_unused_types};
use crate::error::Result;
use crate::mpi::{self, Combiner, Handle};

/// Past this the recipes are all forgotten. Types that are still in use keep their layouts.
const MOST_BYTES: usize = 32 << 20;
/// A generous guess at what a small type costs here and in MPI.
const BYTES_PER_RECIPE: usize = 4096;

static BY_HANDLE: Mutex<BTreeMap<Handle, Arc<Datatype>>> = Mutex::new(BTreeMap::new());
static BY_RECIPE: LazyLock<Mutex<Recipes>> = LazyLock::new(Mutex::default);
static READ: AtomicUsize = AtomicUsize::new(0);
static BUILT: AtomicUsize = AtomicUsize::new(0);

/// The call that made a derived type, and the bounds that MPI gave the result.
#[derive(PartialEq, Eq, Hash)]
pub struct Recipe {
    pub combiner: Combiner,
    /// The constructor's other arguments, in the order of `MPI_Type_get_contents` for `int` counts.
    pub numbers: Vec<isize>,
    pub ingredients: Vec<Ingredient>,
    pub lb: isize,
    pub extent: isize,
}

/// Compared by address, since equal recipes have given the same datatype.
pub struct Ingredient(pub Arc<Datatype>);

impl PartialEq for Ingredient {
    fn eq(&self, other: &Ingredient) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Ingredient {}

impl Hash for Ingredient {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

#[derive(Default)]
struct Recipes {
    known: HashMap<Recipe, Arc<Datatype>>,
    bytes: usize,
}

pub fn by_handle(
    handle: Handle,
    read: impl FnOnce() -> Result<Arc<Datatype>>,
) -> Result<Arc<Datatype>> {
    if let Some(known) = BY_HANDLE.lock().get(&handle) {
        return Ok(known.clone());
    }
    let datatype = read()?;
    if mpi::envelope(handle)?.combiner != Combiner::Named {
        mpi::watch_type(handle)?;
    }
    Ok(BY_HANDLE.lock().entry(handle).or_insert(datatype).clone())
}

pub fn by_recipe(
    recipe: Recipe,
    build: impl FnOnce(&Recipe) -> Result<Arc<Datatype>>,
) -> Result<Arc<Datatype>> {
    READ.fetch_add(1, Relaxed);
    if let Some(known) = BY_RECIPE.lock().known.get(&recipe) {
        return Ok(known.clone());
    }
    let datatype = build(&recipe)?;
    BUILT.fetch_add(1, Relaxed);
    let bytes = BYTES_PER_RECIPE + size_of_val(&*recipe.numbers) + datatype.layout.heap_bytes();
    if bytes <= MOST_BYTES {
        let mut recipes = BY_RECIPE.lock();
        if recipes.bytes + bytes > MOST_BYTES {
            *recipes = Recipes::default();
        }
        recipes.bytes += bytes;
        recipes.known.insert(recipe, datatype.clone());
    }
    Ok(datatype)
}

/// That type is being freed.
pub fn forget(handle: Handle) {
    BY_HANDLE.lock().remove(&handle);
}

/// Frees our types, which MPICH would otherwise report as leaks.
pub fn clear() {
    BY_HANDLE.lock().clear();
    *BY_RECIPE.lock() = Recipes::default();
    free_unused_types();
}

/// The derived types that have been read, parts included, and the layouts built for them.
pub fn counts() -> (usize, usize) {
    (READ.load(Relaxed), BUILT.load(Relaxed))
}
