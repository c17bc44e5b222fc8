//! Tests projects in Java.
