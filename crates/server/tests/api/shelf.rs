//! The models of a test's server.

use std::sync::{Arc, Mutex};

use tokenmill_chat::reply::Generator;
use tokenmill_server::{Listing, Models, Unavailable};

type Loader = Arc<dyn Fn() -> Result<Generator, Unavailable> + Send + Sync>;

#[derive(Clone)]
enum Stock {
    Loaded(Arc<Generator>),
    OnDemand(Loader),
}

/// Counts as initializing while it is empty.
#[derive(Default)]
pub struct Shelf(Mutex<Vec<(Listing, Stock)>>);

impl Shelf {
    pub fn add(&self, id: &str, aliases: &[&str], generator: Generator) {
        self.put(id, aliases, Stock::Loaded(Arc::new(generator)));
    }

    /// Adds a model that is not in memory, or takes one out of it.
    pub fn on_demand(
        &self,
        id: &str,
        load: impl Fn() -> Result<Generator, Unavailable> + Send + Sync + 'static,
    ) {
        self.put(id, &[], Stock::OnDemand(Arc::new(load)));
    }

    fn put(&self, id: &str, aliases: &[&str], stock: Stock) {
        let mut models = self.0.lock().unwrap();
        match models.iter_mut().find(|(listing, _)| listing.id == id) {
            Some((_, old)) => *old = stock,
            None => {
                let aliases = aliases.iter().map(|&alias| alias.into()).collect();
                let listing = Listing { id: id.into(), aliases, adapters: vec![], context: None };
                models.push((listing, stock));
            }
        }
    }

    fn stock(&self, id: &str) -> Stock {
        self.0.lock().unwrap().iter().find(|(listing, _)| listing.id == id).unwrap().1.clone()
    }
}

impl Models for Shelf {
    fn list(&self) -> Vec<Listing> {
        self.0.lock().unwrap().iter().map(|(listing, _)| listing.clone()).collect()
    }

    fn loaded(&self, id: &str) -> Option<Arc<Generator>> {
        match self.stock(id) {
            Stock::Loaded(generator) => Some(generator),
            Stock::OnDemand(_) => None,
        }
    }

    fn acquire(&self, id: &str) -> Result<Arc<Generator>, Unavailable> {
        let generator = match self.stock(id) {
            Stock::Loaded(generator) => generator,
            Stock::OnDemand(load) => Arc::new(load()?),
        };
        self.put(id, &[], Stock::Loaded(Arc::clone(&generator)));
        Ok(generator)
    }

    fn is_initializing(&self) -> bool {
        self.0.lock().unwrap().is_empty()
    }
}
