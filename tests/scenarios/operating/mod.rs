//! Each procedure of docs/operating.md, with Apache's tools (`Kafka::tools`), under a `Load` that loses nothing.
