//! The Prometheus endpoint. Gauges are read from the broker's parts at each scrape, so they cost nothing
//! in between and vanish with their partition or group.
//!
//! To add a metric, give it a line in `gauges`, or keep a counter as `RequestCounts` does.

mod gauges;
mod http;
mod lag;
mod requests;

pub use gauges::Sources;
pub use http::Endpoint;
pub use requests::RequestCounts;
