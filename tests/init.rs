//! Tests what `init` proposes.
