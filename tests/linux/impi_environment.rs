//! Settings from environment variables.

use std::net::IpAddr;

use sheetbend::impi::{Auth, Environment, Error, Thresholds};

fn with(variables: &[(&str, &str)]) -> Environment {
    variables.iter().copied().collect()
}

#[test]
fn a_variable_enables_its_method_and_the_key_comes_first() {
    let (none, key) = (("IMPI_AUTH_NONE", ""), ("IMPI_AUTH_KEY", "-12"));
    assert!(matches!(with(&[]).auth(), Err(Error::NoMethod)));
    assert!(matches!(with(&[none]).auth(), Ok(Auth::None)));
    assert!(matches!(with(&[key]).auth(), Ok(Auth::Key(_))));
    assert!(matches!(with(&[none, key]).auth(), Ok(Auth::KeyThenNone(_))));
}

#[test]
fn a_bad_key_is_refused_unquoted_even_beside_none() {
    let error = with(&[("IMPI_AUTH_KEY", "hunter2"), ("IMPI_AUTH_NONE", "")]).auth().unwrap_err();
    assert!(matches!(error, Error::Variable { name: "IMPI_AUTH_KEY", .. }));
    assert!(!format!("{error} {error:?}").contains("hunter2"));
}

#[test]
fn the_host_name_may_be_an_address_of_either_family() {
    let address = |name| with(&[("IMPI_HOST_NAME", name)]).host_address();
    assert_eq!(address("127.0.0.9").unwrap(), Some(IpAddr::from([127, 0, 0, 9])));
    assert_eq!(address("[::1]").unwrap(), "::1".parse().ok());
    assert!(matches!(address(""), Err(Error::Variable { name: "IMPI_HOST_NAME", .. })));
    assert_eq!(with(&[]).host_address().unwrap(), None);
}

#[test]
fn thresholds_are_decimal_or_hex_under_either_name() {
    let lam = [("LAM_IMPI_COLL_XSIZE", "0x800"), ("LAM_IMPI_COLL_MAXLINEAR", "8")];
    let both = [lam[0], lam[1], ("IMPI_COLL_MAXLINEAR", "-1")];
    let xsize = Some(2048);
    assert_eq!(with(&lam).thresholds().unwrap(), Thresholds { xsize, max_linear: Some(8) });
    assert_eq!(with(&both).thresholds().unwrap(), Thresholds { xsize, max_linear: None });
    for bad in ["-2", "2147483648", "big"] {
        assert!(with(&[("IMPI_COLL_XSIZE", bad)]).thresholds().is_err(), "{bad}");
    }
}

#[test]
fn each_launcher_gives_a_rank() {
    for name in ["SLURM_PROCID", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "RANK"] {
        assert_eq!(with(&[(name, "7")]).rank().unwrap(), 7, "{name}");
        assert!(matches!(with(&[(name, "-7")]).rank(), Err(Error::Variable { .. })), "{name}");
    }
    assert!(matches!(with(&[]).rank(), Err(Error::NoRank)));
}

#[test]
fn a_launcher_inside_slurm_overrides_it_but_a_stray_rank_does_not() {
    let slurm = ("SLURM_PROCID", "1");
    assert_eq!(with(&[slurm, ("OMPI_COMM_WORLD_RANK", "5")]).rank().unwrap(), 5);
    assert_eq!(with(&[slurm, ("RANK", "5"), ("WORLD_SIZE", "8")]).rank().unwrap(), 5);
    assert_eq!(with(&[slurm, ("RANK", "5")]).rank().unwrap(), 1);
}
