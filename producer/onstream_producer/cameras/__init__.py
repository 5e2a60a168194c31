"""`--camera`: publishes each sensor's region of a stream, a device or a video, when it changes.

`fetching` gets snapshots and Motion JPEG over HTTP, and `decoding` gives all else to FFmpeg.
`reading` follows a camera, `pictures` and `changes` make and choose its sensors' frames, and
`publishing` sends them. A live source's packets first wait in a `PacketBuffer`, which drops those
that have grown old.
"""
