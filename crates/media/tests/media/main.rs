mod audio;
mod audio_files;
mod pictures;
mod processors;
mod videos;
mod vision;
