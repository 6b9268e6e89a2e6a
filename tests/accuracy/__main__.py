from accuracy import distribution_cases, special_cases
from accuracy.sweep import main

main(special_cases.CASES | distribution_cases.CASES)
