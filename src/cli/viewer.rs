//! Serves one page and one trace on loopback. The page hands the trace to Perfetto by
//! `postMessage`, so no other site may read it and any port will do.

use std::fs::File;
use std::io::Seek;
use std::net::{Ipv4Addr, TcpListener};

use anyhow::anyhow;
use minijinja::{Environment, context};
use tiny_http::{Header, Method, Request, Response, ResponseBox, Server};

pub struct Viewer {
    server: Server,
    port: u16,
    /// `/<128 random bits>/`: other users of the machine can reach the port too.
    prefix: String,
}

impl Viewer {
    pub fn bind(port: u16) -> anyhow::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
        let port = listener.local_addr()?.port();
        let prefix = format!("/{:016x}{:016x}/", getrandom::u64()?, getrandom::u64()?);
        Ok(Self {
            server: Server::from_listener(listener, None).map_err(|error| anyhow!(error))?,
            port,
            prefix,
        })
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn address(&self) -> String {
        format!("http://127.0.0.1:{}{}", self.port, self.prefix)
    }

    pub fn serve(
        self,
        mut trace: File,
        ui: &str,
        title: &str,
        file_name: &str,
    ) -> anyhow::Result<()> {
        let ui = if ui.contains('#') {
            ui.into()
        } else {
            format!("{}/#!/viewer", ui.trim_end_matches('/'))
        };
        let page = Environment::new().render_named_str(
            "viewer.html",
            include_str!("viewer.html"),
            context! { ui, title, file_name, script => include_str!("viewer.js") },
        )?;
        for request in self.server.incoming_requests() {
            let response = match self.resource(&request) {
                Some("") => {
                    with_type(Response::from_string(&page).boxed(), "text/html; charset=utf-8")
                }
                Some("trace") => {
                    trace.rewind()?;
                    with_type(
                        Response::from_file(trace.try_clone()?).boxed(),
                        "application/octet-stream",
                    )
                }
                _ => Response::empty(404).boxed(),
            };
            if let Err(error) = request.respond(response) {
                tracing::debug!("the browser hung up: {error}");
            }
        }
        Ok(())
    }

    fn resource<'a>(&self, request: &'a Request) -> Option<&'a str> {
        request.url().strip_prefix(&self.prefix).filter(|_| *request.method() == Method::Get)
    }
}

fn with_type(response: ResponseBox, content_type: &str) -> ResponseBox {
    // The address is the secret, so the UI's server must not be told it.
    let headers = [
        ("Content-Type", content_type),
        ("Cache-Control", "no-store"),
        ("Referrer-Policy", "no-referrer"),
    ];
    headers
        .into_iter()
        .filter_map(|(name, value)| Header::from_bytes(name, value).ok())
        .fold(response, ResponseBox::with_header)
}
