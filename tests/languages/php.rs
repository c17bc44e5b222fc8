//! Tests projects in PHP.
