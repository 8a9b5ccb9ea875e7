mod accuracy;
mod behaviour;
mod fitting;
mod net;
mod networks;
mod published;
mod timing;
