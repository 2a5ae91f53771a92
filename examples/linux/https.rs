//! HTTP by hyper, over TLS by rustls, on a Sheetbend stream. It runs both ends.
//!
//! `https udp://127.0.0.1:0/web [CLIENT-IP]`, built with `--features https`.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::{Request, Response, client, server, service::service_fn};
use hyper_util::rt::TokioIo;
use sheetbend::Options;
use sheetbend::tokio::{Listener, Stream};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_rustls::rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};

const HOST: &str = "example.test";

#[tokio::main]
async fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let listener = Listener::bind(arguments.next().context("usage: https ADDRESS [CLIENT-IP]")?)?;
    let from = arguments.next().map(|it| it.parse()).transpose()?;
    let options = from.into_iter().fold(Options::new(), Options::local_ip);

    let identity = rcgen::generate_simple_self_signed([HOST.into()])?;
    let mut trusted = RootCertStore::empty();
    trusted.add(identity.cert.der().clone())?;
    #[allow(deprecated, reason = "it lacks post-quantum ciphers, but builds in seconds")]
    let provider = Arc::new(tokio_rustls::rustls::crypto::ring::default_provider());
    let connector = ClientConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(trusted)
        .with_no_client_auth();
    let acceptor = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![identity.cert.into()], identity.signing_key.into())?;

    let stream = Stream::connect_with(&options, listener.local_addr()).await?;
    tokio::try_join!(
        serve(listener, Arc::new(acceptor).into()),
        ask(stream, Arc::new(connector).into())
    )?;
    Ok(())
}

async fn serve(listener: Listener, tls: TlsAcceptor) -> Result<()> {
    let stream = tls.accept(listener.accept().await?.0).await?;
    let shout = service_fn(|request: Request<Incoming>| async {
        let body = request.collect().await?.to_bytes().to_ascii_uppercase();
        Ok::<_, hyper::Error>(Response::new(Full::new(Bytes::from(body))))
    });
    Ok(server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), shout).await?)
}

async fn ask(stream: Stream, tls: TlsConnector) -> Result<()> {
    let stream = tls.connect(HOST.try_into()?, stream).await?;
    let (mut sender, connection) = client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let connection = tokio::spawn(connection.without_shutdown());
    for copies in [1, 1000, 200_000] {
        let body = Full::new(Bytes::from("sheetbend ".repeat(copies)));
        sender.ready().await?;
        let response =
            sender.send_request(Request::post("/").header("host", HOST).body(body)?).await?;
        let (status, body) = (response.status(), response.collect().await?.to_bytes());
        ensure!(body == "SHEETBEND ".repeat(copies), "the response is wrong");
        println!("{status}: {} bytes, all correct", body.len());
    }
    drop(sender);
    // The server's last TLS record would fail if nobody were left to read it.
    let mut stream = connection.await??.io.into_inner();
    stream.shutdown().await?;
    Ok(stream.read_to_end(&mut Vec::new()).await.map(drop)?)
}
