mod arithmetic;
mod checks;
mod goldens;
mod sketch;
