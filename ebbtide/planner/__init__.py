"""The planner decides and never acts. `plan.make_plan` lists its phases; it reads no clock, file or server."""
