//! IMPI start-up, from bytes to behaviour.

mod impi {
    mod blocking;
    mod client;
    mod jobs;
    mod server;
    mod support;
    mod table;
}
