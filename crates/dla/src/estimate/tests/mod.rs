mod accuracy;
mod fitting;
mod net;
mod networks;
mod timings;
