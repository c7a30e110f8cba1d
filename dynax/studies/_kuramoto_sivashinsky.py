"""Forecast horizons on the Kuramoto-Sivashinsky equation (Herzog 2021, chapter 3)."""

import dataclasses

from dynax.studies._chaos_runs import Case
from dynax.studies._horizons import Effort, compare
from dynax.studies._lyapunov import RINGS
from dynax.studies._report import Report, Scale
from dynax.systems import KuramotoSivashinsky

EXPONENTS = {22: 0.043, 100: 0.09, 200: 0.09}
THESIS = {22: "19.92", 100: "not given", 200: "16.83"}
FINER = 50
EFFORTS: dict[Scale, Effort] = {
    "smoke": Effort(cases=1, starts=4, training=300, lyapunov_times=2, cases_for_networks=0),
    "cpu": Effort(cases=4, cases_for_networks=1),
    "paper": Effort(cases=4, cases_for_networks=3),
}


def run(scale: Scale, method: str | None = None) -> Report:
    cases = []
    for length, (points, forcing) in RINGS.items():
        system = KuramotoSivashinsky(dx=length / points, forcing=forcing, wavelength=100.0)
        cases.append(
            Case(
                key=f"l{length}",
                label=f"L = {length}",
                draw=system,
                points=points,
                data=(system, 1),
                equations=(system, 1),
                exponent=EXPONENTS[length],
                threshold=0.07,
                thesis=THESIS[length],
            )
        )
    fine = (dataclasses.replace(cases[0].draw, dt=0.25 / FINER), FINER)
    cases.append(
        dataclasses.replace(
            cases[0], key="l22_fine", label="L = 22, fine step", data=fine, thesis=""
        )
    )
    report = compare("Kuramoto-Sivashinsky", cases, EFFORTS[scale], method)
    scheme = (
        " The data come from ETDRK4 at a step of 0.25, a scheme that the polynomial field can "
        f"match exactly. The fine case's step is {FINER} times shorter, beyond what the field may "
        "choose; its true equations keep the step of 0.25."
    )
    return dataclasses.replace(report, method=report.method + scheme)
