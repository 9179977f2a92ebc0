//! Results in the JUnit XML that CI servers read.

use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};
use tfport_ir::printable;
use tfport_model::{Error, Result};

use super::SuiteResult;

pub fn junit(results: &[SuiteResult]) -> Result<String> {
    let mut report = Report::new("tfport");
    for result in results {
        let name = printable(&result.suite.to_string_lossy()).into_owned();
        let mut suite = TestSuite::new(&name);
        for case in &result.cases {
            let status = case.failure.as_ref().map_or_else(TestCaseStatus::success, |failure| {
                let mut status = TestCaseStatus::non_success(NonSuccessKind::Failure);
                status.set_message(failure.lines().next().unwrap_or_default()).set_description(failure);
                status
            });
            let mut entry = TestCase::new(&*printable(&case.name), status);
            entry.set_classname(&name).set_time(std::time::Duration::from_secs_f64(case.seconds));
            suite.add_test_case(entry);
        }
        report.add_test_suite(suite);
    }
    report.to_string().map_err(Error::new)
}
