//! Keeps a list of the slow steps that are under way, so that a person can be told what they are waiting for.

use parking_lot::Mutex;

#[derive(Default)]
pub(crate) struct Activities {
    descriptions: Mutex<Vec<String>>,
}

/// A step that stays on the list until this value is dropped.
pub(crate) struct Activity<'a> {
    list: &'a Activities,
    description: String,
}

impl Activities {
    /// Puts a step on the list. `description` must read well after the words "waiting for".
    pub(crate) fn begin(&self, description: String) -> Activity<'_> {
        self.descriptions.lock().push(description.clone());
        Activity {
            list: self,
            description,
        }
    }

    pub(crate) fn current(&self) -> Vec<String> {
        self.descriptions.lock().clone()
    }
}

impl Drop for Activity<'_> {
    fn drop(&mut self) {
        let mut descriptions = self.list.descriptions.lock();
        if let Some(position) = descriptions.iter().position(|known| *known == self.description) {
            descriptions.remove(position);
        }
    }
}
