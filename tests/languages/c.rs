//! Tests projects in C and C++.
