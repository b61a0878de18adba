"""`serve --takeover`: a new server takes the ports and the state folder from a running one.

The running server listens on a Unix socket in the state folder, and deals with one new server at
a time. A message is a JSON object with a `kind`, and may carry descriptors.

    new -> old   hello       its pid, and proof that it can read the state folder
    old -> new   offer       the folder's lock, this Unix socket, and the ports' sockets
                             ... the new server starts and warms up, while the old one serves ...
    new -> old   serving     it accepts on the ports too
    old -> new   retired     it accepts no more, and drains
    old -> new   connection  an idle keep-alive connection, which so need not be closed
    old -> new   stopping    at any time: it has been told to stop, so nobody is serving

If the connection ends before `serving`, the old server goes on as it was. Both sides may be of
different releases, so each ignores the kinds and the fields that it does not know.
"""
