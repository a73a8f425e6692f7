//! Reads K2H topology files, plans their routes and checks the plans.
