//! The cluster harness, scenarios with real clients, and the simulator.
#![doc(hidden)]
