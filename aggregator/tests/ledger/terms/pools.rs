//! Reservations on the GPUs of a pool. One GPU at 2.00 for the 744 hours of October costs 1,488.00.

use super::*;

const JOBS: [&str; 2] = ["maple,2025-10-10,30h,NVIDIA H100 80GB HBM3", "birch,2025-10-12,10h,NVIDIA H100 80GB HBM3"];

fn terms(rates_above: &str, pool: &str, reservation: &str) -> String {
    format!(
        "{rates_above}\n[[rate]]\nrecover_per_month = 3000\n{pool}\n[[tenant]]\nname = 'maple'\n[[tenant]]\nname = 'idler'\n\
         [[reservation]]\ngpus = 1\nper_gpu_hour = 2\nfrom = 2025-10-01\nuntil = 2025-11-01\n{reservation}\n"
    )
}

#[test]
fn a_pool_comes_to_its_cost_however_the_reservation_of_its_gpus_is_written() {
    let folder = with_jobs("", &JOBS);
    for (pool, reservation) in [
        ("model = '*H100*'", "tenant = 'maple'\nmodel = '*H100 *'"),
        ("model = '*H100 *'", "tenant = 'maple'\nmodel = '*H100*'"),
        ("model = 'NVIDIA H*'", "tenant = 'maple'\nmodel = '*HBM3'"),
        ("model = '*H100*'", "tenant = 'maple'"),
        ("cluster = '*'", "tenant = 'maple'\nmodel = '*H100*'"),
        ("model = '*H100 *'", "tenant = 'idler'\nmodel = '*H100*'"),
        ("model = '*H100*'", "tenant = 'idler'\nmodel = '*H100 NVL*'"),
    ] {
        folder.write("c.toml", &terms("", pool, reservation));
        assert_eq!(total(&folder, "2025-10"), "3000.00", "{pool} and {reservation}");
    }
}

#[test]
fn burst_charges_count_towards_the_pool_and_a_late_job_only_shares_it_anew() {
    let config = terms("", "model = '*H100*'", "tenant = 'maple'\nmodel = '*H100 *'\nburst_per_gpu_hour = 5");
    let folder = with_jobs(&config, &[JOBS[0], JOBS[1], "maple,2025-10-10,2h,NVIDIA H100 80GB HBM3"]);
    folder.assert_prints("close --month 2025-10", "3,000.00 USD");
    import(&folder, &["cedar,2025-10-20,10h,NVIDIA H100 80GB HBM3"]);
    // The fee and 10.00 of burst charges leave 1,502.00.
    assert_eq!(
        carried(&folder, "2025-11"),
        ["birch 2025-10 repriced -751.00 USD", "cedar 2025-10 late_usage 751.00 USD"]
    );
}

#[test]
fn only_the_part_of_a_fee_that_is_for_the_pools_gpus_counts() {
    let folder = with_jobs("", &[JOBS[0], JOBS[1], "maple,2025-10-20,10h,T4"]);
    let for_t4 = "[[rate]]\nmodel = 'T4'\nper_gpu_hour = 1";
    // It covers 30 hours of the pool's GPUs and 10 of the T4, so a quarter of the fee comes on top.
    folder.write("c.toml", &terms(for_t4, "", "tenant = 'maple'"));
    assert_eq!(total(&folder, "2025-10"), "3372.00");
    folder.write("c.toml", &terms(for_t4, "", "tenant = 'maple'\nmodel = 'T4'"));
    assert_eq!(total(&folder, "2025-10"), "4488.00");
}

#[test]
fn a_pool_stops_costing_when_a_newer_one_above_it_takes_over() {
    let rates = "[[rate]]\nmodel = '*H100*'\nrecover_per_month = 6000\nfrom = 2025-11-16\n\
                 [[rate]]\nmodel = '*H100*'\nrecover_per_month = 3000\nfrom = 2025-01-01\n";
    let folder =
        with_jobs(rates, &["maple,2025-11-10,1h,H100", "birch,2025-11-20,1h,H100", "birch,2025-12-20,1h,H100"]);
    assert_eq!(total(&folder, "2025-11"), "4500.00");
    let december = folder.json("report --month 2025-12");
    assert_eq!([&december["total"], &december["operator"]["cost"]], ["6000.00", "0.00"]);
}
