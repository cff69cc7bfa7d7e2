//! A row of the `layouts` section.

use serde::Serialize;

use super::report::{Row, aligned, plan_label};

#[derive(Serialize)]
pub struct Measurement {
    pub route: String,
    pub case: String,
    pub job: Option<String>,
    pub bytes: usize,
    pub time_us: f64,
    pub async_us: f64,
    pub dense_bytes: usize,
    pub dense_us: f64,
    pub fresh_list_us: Option<f64>,
    pub gb_per_s: f64,
    pub efficiency: f64,
    pub plan: String,
    pub kernel: Option<&'static str>,
}

impl Row for Measurement {
    const SECTION: &str = "layouts";

    fn heading() -> String {
        let numbers = [
            "MB",
            "time us",
            "async us",
            "dense us",
            "GB/s",
            "efficiency",
            "fresh us",
        ];
        columns("route", "case", numbers.map(String::from), "plan")
    }

    fn line(&self) -> String {
        let numbers = [
            format!("{:.3}", self.bytes as f64 / 1e6),
            format!("{:.1}", self.time_us),
            format!("{:.1}", self.async_us),
            format!("{:.1}", self.dense_us),
            format!("{:.1}", self.gb_per_s),
            format!("{:.0}%", self.efficiency * 100.0),
            self.fresh_list_us
                .map_or("-".into(), |time| format!("{time:.1}")),
        ];
        let plan = plan_label(&self.plan, self.kernel);
        columns(&self.route, &self.case, numbers, &plan)
    }
}

fn columns(route: &str, case: &str, numbers: [String; 7], plan: &str) -> String {
    let numbers = aligned(numbers);
    format!("{route:<5} {case:<20} {numbers}  {plan}")
}
