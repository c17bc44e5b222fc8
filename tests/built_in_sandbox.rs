//! Tests the built-in sandbox at each version of Landlock.
