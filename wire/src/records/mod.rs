//! Record formats v0, v1 and v2, their codecs, and conversion between them.
