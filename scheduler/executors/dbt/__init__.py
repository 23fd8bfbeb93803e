"""The steps of the jobs that a dbt project generates. They run dbt as a program, and never import it."""
