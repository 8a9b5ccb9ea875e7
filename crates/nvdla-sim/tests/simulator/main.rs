mod arithmetic;
mod checks;
mod estimates;
mod goldens;
mod sketch;
