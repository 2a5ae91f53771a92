//! quinn, which also encrypts.

use std::sync::Arc;

use anyhow::{Context, Result};
use quinn::rustls::RootCertStore;
use quinn::rustls::pki_types::PrivatePkcs8KeyDer;
use quinn::{ClientConfig, Endpoint, ServerConfig, TransportConfig};

use crate::{Arguments, DATAGRAM, Role, announce, tasks};

/// The server's address carries its certificate, in hexadecimal after a slash.
pub(crate) async fn run(arguments: &Arguments) -> Result<()> {
    let mut transport = TransportConfig::default();
    transport.initial_mtu(DATAGRAM as u16).mtu_discovery_config(None);
    if arguments.role == Role::Serve {
        let identity = rcgen::generate_simple_self_signed(["bench".into()])?;
        let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
        let certificate = identity.cert.der();
        let mut config = ServerConfig::with_single_cert(vec![certificate.clone()], key.into())?;
        config.transport_config(Arc::new(transport));
        let endpoint = Endpoint::server(config, arguments.address.parse()?)?;
        let hex: String = certificate.iter().map(|byte| format!("{byte:02x}")).collect();
        announce(format!("{}/{hex}", endpoint.local_addr()?));
        let connection = endpoint.accept().await.context("no client came")?.await?;
        let (writer, reader) = connection.accept_bi().await?;
        tasks::run(arguments, tokio::io::join(reader, writer)).await?;
        connection.closed().await;
        return Ok(());
    }
    let (address, hex) = arguments.address.split_once('/').context("no certificate")?;
    let bytes = (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16));
    let mut roots = RootCertStore::empty();
    roots.add(bytes.collect::<Result<Vec<_>, _>>()?.into())?;
    let mut config = ClientConfig::with_root_certificates(Arc::new(roots))?;
    config.transport_config(Arc::new(transport));
    let endpoint = Endpoint::client((arguments.from.unwrap_or([0u8; 4].into()), 0).into())?;
    let connection = endpoint.connect_with(config, address.parse()?, "bench")?.await?;
    let (writer, mut reader) = connection.open_bi().await?;
    tasks::run(arguments, tokio::io::join(&mut reader, writer)).await?;
    reader.read_to_end(0).await?;
    connection.close(0u8.into(), &[]);
    endpoint.wait_idle().await;
    Ok(())
}
