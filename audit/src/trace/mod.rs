//! From the events that were kept to an answer. Nothing here reads or writes.

mod actor;
mod answer;
mod cause;
mod chain;
mod life;
mod tools;

use std::{
    cell::{Cell, RefCell},
    collections::{HashMap, HashSet},
    rc::Rc,
};

pub use actor::Actor;
use life::Life;

use crate::{event::Event, interest::is_named_after, object::Object, store::Store};

pub struct Tracer<'a> {
    store: &'a Store,
    lives: RefCell<HashMap<Object, Rc<[Life<'a>]>>>,
    /// The objects that the answer rests on. If the store was not told to keep one, the logs are read again.
    looked_up: RefCell<HashSet<Object>>,
    /// Set while a search goes through objects that the answer does not rest on.
    browsing: Cell<bool>,
}

impl<'a> Tracer<'a> {
    pub fn new(store: &'a Store) -> Self {
        Self { store, lives: RefCell::default(), looked_up: RefCell::default(), browsing: Cell::new(false) }
    }

    pub fn looked_up(self) -> HashSet<Object> {
        self.looked_up.into_inner()
    }

    /// Runs a search whose look-ups are no reason to read the logs again.
    fn browse<T>(&self, search: impl FnOnce() -> T) -> T {
        let before = self.browsing.replace(true);
        let found = search();
        self.browsing.set(before);
        found
    }

    fn events(&self, object: &Object) -> &'a [Event] {
        if !self.browsing.get() {
            self.looked_up.borrow_mut().insert(object.clone());
        }
        self.store.events.get(object).map_or(&[], Vec::as_slice)
    }

    fn lives(&self, object: &Object) -> Rc<[Life<'a>]> {
        let own = self.events(object);
        let collections = || self.store.events.get(&object.collection()).map_or(&[][..], Vec::as_slice);
        self.lives
            .borrow_mut()
            .entry(object.clone())
            .or_insert_with(|| life::lives(object, own, collections()).into())
            .clone()
    }

    fn objects(&self) -> impl Iterator<Item = &'a Object> + use<'a> {
        self.store.events.keys().filter(|object| !object.name.is_empty())
    }

    /// Objects of other kinds that this one may be named after.
    fn namesakes(&self, child: &Object) -> impl Iterator<Item = Object> {
        let is_namesake = |other: &&Object| {
            other.namespace == child.namespace
                && other.resource != child.resource
                && is_named_after(&child.name, &other.name)
        };
        self.objects().filter(is_namesake).cloned()
    }
}
